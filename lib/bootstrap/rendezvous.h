// A star around rank 0, over TCP or a Unix socket. Ranks may start in any order. Rank 0 sees who is absent, has come
// twice or has died, and tells the others.
#pragma once

#include "lib/bootstrap/bootstrap.h"
#include "lib/net/crypto.h"

namespace tutti::core {

struct RendezvousConfig {
  int rank, size;
  InitDeadline deadline;
  const Settings& settings;
  Key key{};
  std::string advice{};  // for a rank that cannot reach rank 0

  // Where rank 0 is: at one of these addresses, or else on this host at the first of these ports that was free. The
  // host's name may come to exist, or change its meaning, while the others wait.
  std::vector<Address> addresses{};
  std::string host{};
  std::vector<uint16_t> ports{};
  Descriptor listener{};  // rank 0's, if it has one already
};

std::unique_ptr<Bootstrap> meet(RendezvousConfig config);

}  // namespace tutti::core
