// All that tutti-status shows of a job, for people and as JSON.
#pragma once

#include <map>

#include "lib/status/diagnosis.h"
#include "tools/status/local_jobs.h"

namespace tutti::tools {

struct HostSummary {
  std::string name, network;
  std::vector<int> ranks;
  uint64_t bytes = 0, links_healed = 0;
  double bytes_per_second = 0;
};

struct LateRank {
  int rank;
  core::Duration time;
};

struct Summary {
  // Rates count from an earlier status of the same job, or else from its start.
  Summary(core::JobStatus status, const core::JobStatus* earlier);

  core::JobStatus job;
  core::Diagnosis diagnosis;
  std::vector<HostSummary> hosts;
  std::vector<LateRank> late;         // the worst first
  std::map<int, std::string> stacks;  // by rank
};

std::string as_text(const Summary& summary);
std::string as_text(const std::vector<LocalJob>& jobs);
// Each is one line.
std::string as_json(const Summary& summary);
std::string as_json(const std::vector<LocalJob>& jobs);

}  // namespace tutti::tools
