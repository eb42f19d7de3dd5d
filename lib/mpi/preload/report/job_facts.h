// Which job a report is of, and where it ran.
#pragma once

#include <tutti/tutti.h>

#include <string>
#include <vector>

namespace tutti::preload {

struct JobFacts {
  std::string program, batch_job;
  std::vector<std::string> hosts;
  // Rank 0's way to another host, or else on its own. All are empty where they are not known.
  std::string transport, interface, network;
};

// Collective, and complete only on rank 0. `context` is null if the job has been left to MPI.
JobFacts gather_job_facts(tutti_comm* context);

}  // namespace tutti::preload
