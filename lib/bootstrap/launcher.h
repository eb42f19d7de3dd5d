// What mpirun, mpiexec, srun and torchrun tell a process about its job.
#pragma once

#include <optional>
#include <string>

namespace tutti::core {

struct Launch {
  std::optional<int> rank, size;
  bool spans_hosts = false;  // known to
  std::string job;           // the same on every rank and different in other jobs; may be empty
  std::string local_job;     // the same among this host's ranks only; never empty
  std::string rendezvous;    // from MASTER_ADDR, or empty
};

Launch read_launch();

}  // namespace tutti::core
