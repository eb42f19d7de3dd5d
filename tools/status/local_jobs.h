// Finds the jobs that have ranks on this host, among the processes that this user may look into, and asks one.
#pragma once

#include <vector>

#include "lib/status/endpoint.h"
#include "lib/status/record.h"

namespace tutti::tools {

struct LocalRank {
  int pid;  // as this process sees it
  core::StatusEndpoint endpoint;
};

struct LocalJob {
  std::vector<LocalRank> ranks;  // in order

  int size() const { return ranks[0].endpoint.size; }
  std::vector<int> rank_numbers() const;
  std::string program() const;
  std::string user() const;
  // Whether that process is one of the ranks, or has started one.
  bool belongs_to(int pid) const;
};

std::vector<LocalJob> find_local_jobs();

// Throws if no rank here answers, unless that is because all are stopped.
core::JobStatus ask(const LocalJob& job);

}  // namespace tutti::tools
