// How tutti-status finds a rank: by an abstract Unix socket, whose name /proc/net/unix lists. Whoever connects, if it
// is the job's user or root, gets the job's status and then the end of the stream. Nothing is ever read from it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "lib/net/socket.h"

namespace tutti::core {

struct StatusEndpoint {
  uint64_t job;
  int rank, size;
  uint64_t nonce;  // so that nobody can take the name first

  std::string name() const;
  static std::optional<StatusEndpoint> parse(const std::string& name);
};

struct ProcessFacts {
  int parent;
  bool stopped;  // by a signal or a debugger
};
std::optional<ProcessFacts> process_facts(int pid);

}  // namespace tutti::core
