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
JobRoutes::JobRoutes(const Job& job, const Settings& settings, Mesh& mesh, Counters& counters, Log log)
    : job_(job),
      verbs_(settings.verbs),
      mesh_(mesh),
      counters_(counters),
      log_(log),
      far_{job.between_hosts},
      in_use_(job.roster.size()) {
  if (settings.transport != TransportChoice::automatic) return;
  if (job.between_hosts != TransportChoice::tcp) far_.push_back(TransportChoice::tcp);
  near_.insert(near_.end(), far_.begin(), far_.end());
}

const LinkTraits& JobRoutes::traits(int rank) const { return traits_of(choices(rank).front()); }

const char* JobRoutes::name(int rank) const {
  return rank == job_.roster.rank ? "self" : traits_of(choices(rank)[in_use_[rank]]).name;
}

// A job on one host has no TCP listeners, so there the stream is a Unix socket's.
void JobRoutes::dial(int rank, unsigned option) {
  mesh_.request_link(rank, choices(rank)[option] == TransportChoice::tcp && !nearby(rank));
}

Transport& JobRoutes::transport(int rank, unsigned option) {
  const TransportChoice choice = choices(rank)[option];
  if (const auto open = transports_.find(choice); open != transports_.end()) return *open->second;
  return *(transports_[choice] = choice == TransportChoice::shm ? make_shm_transport(counters_)
                                 : choice == TransportChoice::tcp
                                     ? make_tcp_transport(counters_)
                                     : make_verbs_transport(verbs_, job_.pins, log_, counters_));
}

}  // namespace tutti::core
