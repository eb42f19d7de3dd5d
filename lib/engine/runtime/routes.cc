#include "lib/engine/runtime/routes.h"

#include "lib/transport/shm/transport.h"
#include "lib/transport/tcp/transport.h"
#include "lib/transport/verbs/transport.h"

namespace tutti::core {

const LinkTraits& JobRoutes::traits(int rank) const {
  return choice(rank) == TransportChoice::shm   ? kShmTraits
         : choice(rank) == TransportChoice::tcp ? kTcpTraits
                                                : kVerbsTraits;
}

Transport& JobRoutes::transport(int rank) {
  std::unique_ptr<Transport>& transport = transports_[choice(rank)];
  if (!transport)
    transport = choice(rank) == TransportChoice::shm   ? make_shm_transport(counters_)
                : choice(rank) == TransportChoice::tcp ? make_tcp_transport(counters_)
                                                       : make_verbs_transport(verbs_, job_.pins, log_, counters_);
  return *transport;
}

}  // namespace tutti::core
