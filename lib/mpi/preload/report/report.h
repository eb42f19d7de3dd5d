// The report at finalize: the ranks' tallies, added up on rank 0.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "lib/mpi/preload/report/tally.h"

namespace tutti::preload {

// Every figure is the mean over all ranks of the job.
struct Spent {
  double calls = 0, bytes = 0, seconds = 0, waiting = 0;
  std::vector<std::pair<int, double>> late;  // who caused the waiting, the worst first
};

struct Report {
  int ranks = 0;
  double run_seconds = 0;
  std::string network;  // rank 0's link to another host, if there is one
  Spent all, passed;
  std::vector<std::pair<Category, Spent>> lines;  // the longest first
};

std::string as_text(const Report& report);
std::string as_json(const Report& report);
inline constexpr std::string_view kJsonStart = "{\n  \"tutti_report\": 1,";

void begin_report();
// Collective.
void deliver_report();

}  // namespace tutti::preload
