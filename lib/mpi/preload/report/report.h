// The report: the ranks' tallies, added up on rank 0.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "lib/mpi/preload/report/job_facts.h"
#include "lib/mpi/preload/report/tally.h"

namespace tutti::preload {

// Every figure is the mean over the ranks that are counted.
struct Spent {
  double calls = 0, bytes = 0, seconds = 0, waiting = 0;
  std::vector<std::pair<int, double>> late;  // who caused the waiting, the worst first
};

enum class Ending : uint8_t { none, finalize, abort, exit, termination, cpu_limit };

struct Report {
  const JobFacts& job;
  int ranks = 0, counted = 0;
  double run_seconds = 0;
  Ending ending = Ending::none;
  uint64_t network_bytes = 0, saved_bytes = 0;  // of all ranks together
  Spent all, passed, messages;
  std::vector<std::pair<Category, Spent>> lines;  // the longest first
};

std::string as_text(const Report& report);
std::string as_json(const Report& report);
inline constexpr std::string_view kJsonStart = "{\n  \"tutti_report\": 1,";

// Both are collective. `context` is null if the job has been left to MPI.
void begin_report(tutti_comm* context);
void deliver_report();

// On rank 0. It goes to its file if it can, and else to stderr if it `may_print`.
void publish_report(const std::vector<Total>& totals, Ending ending, bool may_print);
bool report_goes_to_plain_file();

}  // namespace tutti::preload
