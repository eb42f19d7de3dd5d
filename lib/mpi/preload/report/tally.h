// What this rank has spent in collectives, for the report.
#pragma once

#include <atomic>
#include <chrono>
#include <vector>

#include "lib/mpi/preload/collectives/call.h"
#include "lib/mpi/preload/collectives/communicators.h"
#include "lib/mpi/preload/start/options.h"

namespace tutti::preload {

inline std::atomic<uint64_t> passed_to_mpi{0};

// A line of the report.
struct Category {
  CallKind kind;
  CallForm form;
  Reason reason;
  int8_t size_class;  // up to 4 << 4 * size_class bytes, or -1 where bytes are not counted

  auto operator<=>(const Category&) const = default;
};

struct Sample {
  Category category{};
  uint64_t bytes = 0;
  double seconds = 0;
};

// Only for a call whose arguments have proved valid.
Sample sample_of(const MpiCall& call, Reason reason);

// Adds its lifetime to a number, if there is to be a report.
class Stopwatch {
 public:
  explicit Stopwatch(double& seconds) : seconds_(seconds) {
    if (options.reports) start_ = std::chrono::steady_clock::now();
  }
  ~Stopwatch() {
    if (options.reports) seconds_ += Seconds(std::chrono::steady_clock::now() - start_).count();
  }
  Stopwatch(const Stopwatch&) = delete;

 private:
  double& seconds_;
  std::chrono::steady_clock::time_point start_;
};

// Counts a call. If it ran on Tutti, the waits that `on` has seen since its last call are put down to this one.
void tally(const Sample& sample, CommRecord* on);

// A rank's totals in one category or, with a peer, how long it waited there for that one.
struct Total {
  Category category;
  int rank, peer;
  uint64_t calls, bytes;
  double seconds;
};
std::vector<Total> own_totals();

}  // namespace tutti::preload
