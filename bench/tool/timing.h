// Timing loops. All are collective, and give every rank the same figures, in seconds.
#pragma once

#include <chrono>
#include <functional>

#include "bench/tool/workload.h"

namespace tutti::bench {

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Timing {
  double average, least, most;  // of the ranks' means
  double p50, p99;              // of the calls, each as long as its slowest rank took
};

// As OSU does: each call is timed on its own, after a barrier. `before` runs ahead of that barrier.
Timing time_calls(Communicator& comm, const Options& options, const std::function<void()>& call,
                  const std::function<void()>& before = {});

// The share of a nonblocking call's time that computation of the same length hides, from 0 to 1.
double overlap(Communicator& comm, const Options& options, Workload& workload);

// Between two ranks only, and not collective: half a round trip, and the time of one message in a stream.
double ping_pong(Communicator& comm, int peer, std::byte* data, size_t bytes, int rounds);
double stream(Communicator& comm, int peer, std::byte* data, size_t bytes, int rounds);

// The transports between this rank and the others, such as "shm+verbs".
std::string transports(const Communicator& comm);

}  // namespace tutti::bench
