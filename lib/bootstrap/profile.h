// Where each rank runs, and which ranks share a machine or a host.
#pragma once

#include "lib/bootstrap/cores.h"
#include "lib/bootstrap/rounds.h"

namespace tutti::core {

// What a rank tells the others about itself and its machine.
struct Profile {
  int32_t status, pid;
  uint64_t machine, host;  // digests: shares loopback and Unix sockets; counts as one host
  std::array<char, 32> name;
  Key public_key;  // new in each job, so it also names the rank's Unix socket
  Cores cores;
  plan::Locality locality;
  IpAddress own, root;
  uint32_t level2_cache, has_shm, kernel_cores;
};

Profile describe_self(const Settings& settings, const Bootstrap& bootstrap, const Key& public_key);

// Replaces the digests of machine and host by what the ranks find when they try. Gives a warning on one rank, if ranks
// that looked alike have had to part.
std::string confirm_local_peers(Rounds& rounds, std::vector<Profile>& profiles, int rank, bool listening);

}  // namespace tutti::core
