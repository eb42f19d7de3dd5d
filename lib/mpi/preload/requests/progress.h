// Keeps both libraries moving: MPI while a rank waits in Tutti, and Tutti while it waits in MPI.
//
// MPI's common waits become loops that turn both. For all the others, a helper thread turns Tutti now and then. It
// calls nothing of MPI's or of the program's.
#pragma once

#include <tutti/tutti.h>

#include <atomic>

#include "lib/mpi/preload/abi/host.h"

namespace tutti::preload {

// Tutti's idle callback.
int turn_mpi(void* context = nullptr);
void turn_tutti();

// Requests of Tutti's that the program has started, and has not seen complete.
inline std::atomic<int> running_requests{0};
inline bool tutti_is_running() { return running_requests.load(std::memory_order_relaxed) > 0; }

// Repeats one of MPI's tests, which is handed its flag, until that is set.
template <class Test>
int poll(Test test) {
  for (int done = 0;; turn_tutti())
    if (const int code = test(&done); code != kSuccess || done) return code;
}

// A hint that keeps the helper out of the way of a program that is turning Tutti itself.
enum class Activity : char { none, recent, inside };
inline std::atomic<Activity> activity{Activity::none};
struct InsideTutti {
  InsideTutti() { activity.store(Activity::inside, std::memory_order_relaxed); }
  ~InsideTutti() { activity.store(Activity::recent, std::memory_order_relaxed); }
};

void start_helper(tutti_comm* context);
// Makes the helper look often for a while.
void expect_requests();
void stop_helper();

}  // namespace tutti::preload
