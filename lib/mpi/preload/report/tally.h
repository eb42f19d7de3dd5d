// What this rank has spent in collectives and in messages, for the report.
#pragma once

#include <atomic>
#include <chrono>
#include <vector>

#include "lib/mpi/preload/collectives/call.h"
#include "lib/mpi/preload/collectives/communicators.h"
#include "lib/mpi/preload/start/options.h"
#include "lib/mpi/preload/watch/thread_calls.h"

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

inline thread_local double seconds_in_collectives = 0;

// Adds its lifetime to a number, if there is to be a report.
class Stopwatch {
 public:
  explicit Stopwatch(double& seconds) : seconds_(seconds) {
    if (options.reports) start_ = std::chrono::steady_clock::now();
  }
  ~Stopwatch() {
    if (!options.reports) return;
    const double lifetime = Seconds(std::chrono::steady_clock::now() - start_).count();
    seconds_ += lifetime;
    seconds_in_collectives += lifetime;
  }
  Stopwatch(const Stopwatch&) = delete;

 private:
  double& seconds_;
  std::chrono::steady_clock::time_point start_;
};

// For a point-to-point or completion call. It leaves out the time of Tutti's requests, and of calls within calls.
class MessageStopwatch {
 public:
  MessageStopwatch(ThreadCalls& thread, bool applies, bool is_message) {
    if (options.reports && applies) start(thread, is_message);
  }
  ~MessageStopwatch() {
    if (thread_) stop();
  }
  MessageStopwatch(const MessageStopwatch&) = delete;

 private:
  void start(ThreadCalls& thread, bool is_message);
  void stop();

  ThreadCalls* thread_ = nullptr;
  double booked_ = 0;  // for anything, at the start
  std::chrono::steady_clock::time_point start_;
};

// Counts a call. If it ran on Tutti, the waits that `on` has seen since its last call are put down to this one.
void tally(const Sample& sample, CommRecord* on);

// From the first call for a context on, until one for null. Tutti is not asked by own_totals().
void count_network_bytes(tutti_comm* context);

// A rank's totals in one category or, with a peer, how long it waited there for that one.
struct Total {
  // In place of a peer. The last two have no category. They are the point-to-point calls with Tutti's bytes to other
  // hosts, and the bytes that compression saved.
  static constexpr int kCalls = -1, kOthers = -2, kSaved = -3;

  Category category;
  int rank, peer;
  uint64_t calls, bytes;
  double seconds;
};
// It takes no lock, as a thread that holds one may be in a signal's handler.
std::vector<Total> own_totals();

}  // namespace tutti::preload
