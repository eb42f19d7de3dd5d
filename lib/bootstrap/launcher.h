// What mpirun, mpiexec, srun and torchrun tell a process about its job.
#pragma once

#include <optional>
#include <string>

#include "lib/base/init_deadline.h"
#include "lib/bootstrap/store.h"

namespace tutti::core {

struct Launch {
  enum class Hosts { unknown, one, several };
  // Rank 0's host, and a number that no other job there has, from which its port follows.
  struct Root {
    std::string host;
    uint64_t number;
    const char* source;  // the variable that names the host
  };

  std::optional<int> rank, size;
  Hosts hosts = Hosts::unknown;
  bool managed = false;   // by mpirun, srun or the like, beside which MASTER_ADDR may be a leftover
  std::string job;        // the same on every rank and different in other jobs; may be empty
  std::string local_job;  // the same among this host's ranks only; never empty
  std::optional<Root> master, first_node;
  Store& (*store)(InitDeadline&) = nullptr;
};

// Unless the caller already knows its rank and size, this asks a launcher that does not set them, and throws if two
// launchers disagree.
Launch read_launch(bool placed, InitDeadline& deadline);

}  // namespace tutti::core
