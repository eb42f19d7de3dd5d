// A star around rank 0, over TCP or a Unix socket. Ranks may start in any order. Rank 0 sees who is absent, has come
// twice or has died, and tells the others.
#pragma once

#include "lib/bootstrap/bootstrap.h"
#include "lib/net/crypto.h"

namespace tutti::core {

struct Meeting {
  int rank, size;
  Hooks hooks;
  const Settings& settings;
  Key key{};
  std::vector<Address> addresses{};  // to dial, in turn
  std::vector<Address> listen_at{};  // the first that works
};

std::unique_ptr<Bootstrap> host_rendezvous(const Meeting& meeting);
std::unique_ptr<Bootstrap> join_rendezvous(const Meeting& meeting);

}  // namespace tutti::core
