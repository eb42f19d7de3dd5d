#include "lib/engine/runtime/routes.h"

#include "lib/transport/shm/transport.h"
#include "lib/transport/tcp/transport.h"
#include "lib/transport/verbs/transport.h"

namespace tutti::core {
namespace {

const LinkTraits& traits_of(TransportChoice choice) {
  return choice == TransportChoice::shm ? kShmTraits : choice == TransportChoice::tcp ? kTcpTraits : kVerbsTraits;
}

}  // namespace

// A transport that was asked for by name has no fallback.
JobRoutes::JobRoutes(const Job& job, const Settings& settings, Mesh& mesh, Peers& peers, Counters& counters, Log log)
    : job_(job),
      verbs_(settings.verbs),
      mesh_(mesh),
      peers_(peers),
      counters_(counters),
      log_(log),
      far_{job.between_hosts},
      in_use_(job.roster.size()) {
  if (settings.transport == TransportChoice::automatic && job.between_hosts != TransportChoice::tcp)
    far_.push_back(TransportChoice::tcp);
}

void JobRoutes::listen() {
  if (job_.segment) peers_.listen(transport(job_.roster.rank, 0));
}

const LinkTraits& JobRoutes::traits(int rank) const { return traits_of(choices(rank).front()); }

const char* JobRoutes::name(int rank) const {
  return rank == job_.roster.rank ? "self" : traits_of(choices(rank)[in_use_[rank]]).name;
}

// In shared memory each end makes its own link, when it first needs it.
void JobRoutes::dial(int rank) {
  if (!nearby(rank)) return dial(rank, 0);
  Transport& shared = transport(rank, 0);
  peers_.install(peers_[rank], shared.open({.rank = rank}), &shared);
  ++counters_.links;
}

void JobRoutes::dial(int rank, unsigned option) {
  mesh_.request_link(rank, choices(rank)[option] == TransportChoice::tcp);
}

Transport& JobRoutes::transport(int rank, unsigned option) {
  const TransportChoice choice = choices(rank)[option];
  if (const auto open = transports_.find(choice); open != transports_.end()) return *open->second;
  return *(transports_[choice] = choice == TransportChoice::shm ? make_shm_transport(*job_.segment, counters_)
                                 : choice == TransportChoice::tcp
                                     ? make_tcp_transport(counters_, job_.rails)
                                     : make_verbs_transport(verbs_, job_.pins, log_, counters_));
}

}  // namespace tutti::core
