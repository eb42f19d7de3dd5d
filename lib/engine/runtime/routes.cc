#include "lib/engine/runtime/routes.h"

namespace tutti::core {

JobRoutes::JobRoutes(const Job& job, bool falls_back, Mesh& mesh, Peers& peers, Counters& counters)
    : job_(job), mesh_(mesh), peers_(peers), counters_(counters), far_{job.network}, in_use_(job.roster.size()) {
  if (falls_back && job.network->scope != TransportRow::Scope::ip) far_.push_back(&all_transports().back());
}

void JobRoutes::listen() {
  if (job_.transports.segment) peers_.listen(transport(job_.roster.rank, 0));
}

const char* JobRoutes::name(int rank) const {
  return rank == job_.roster.rank ? "self" : choices(rank)[in_use_[rank]]->traits.name;
}

// On one host each end makes its own link, when it first needs it.
void JobRoutes::dial(int rank) {
  if (!nearby(rank)) return dial(rank, 0);
  Transport& shared = transport(rank, 0);
  peers_.install(peers_[rank], shared.open({.rank = rank}), &shared);
  ++counters_.links;
}

void JobRoutes::dial(int rank, unsigned option) {
  mesh_.request_link(rank, choices(rank)[option]->scope == TransportRow::Scope::ip);
}

Transport& JobRoutes::transport(int rank, unsigned option) {
  const TransportRow* row = choices(rank)[option];
  if (const auto open = transports_.find(row); open != transports_.end()) return *open->second;
  return *(transports_[row] = row->make(job_.transports, counters_));
}

}  // namespace tutti::core
