#include "lib/mpi/preload/requests/progress.h"

#include <condition_variable>
#include <mutex>

#include "lib/base/thread.h"
#include "lib/mpi/preload/requests/requests.h"

namespace tutti::preload {
namespace {

using namespace std::chrono_literals;

// Even with no request, a peer that runs ahead needs its link accepted and its early messages taken in.
constexpr auto kSlowTick = 20ms, kFastTick = 1ms;
constexpr int kFastTicks = 200, kTicksAfterRelief = 8, kTurnsPerTick = 8;

struct Helper {
  tutti_comm* context = nullptr;
  std::atomic<int> fast_ticks{0};
  std::mutex mutex;
  std::condition_variable called;
  bool stopping = false;
  std::thread thread;
};
Helper& helper = *new Helper;

uint64_t bytes_copied() {
  uint64_t bytes = 0;
  tutti_counter(helper.context, "bytes_copied", &bytes);
  return bytes;
}

void help() {
  for (std::unique_lock lock(helper.mutex); !helper.stopping;) {
    const bool fast = tutti_is_running() || helper.fast_ticks > 0;
    if (helper.fast_ticks > 0) --helper.fast_ticks;
    helper.called.wait_for(lock, fast ? kFastTick : kSlowTick);
    if (Activity seen = Activity::recent;
        activity.compare_exchange_strong(seen, Activity::none) || seen == Activity::inside)
      continue;
    const uint64_t before = bytes_copied();
    for (int turn = tutti_is_running() ? kTurnsPerTick : 1; turn > 0; --turn) tutti_progress(helper.context);
    // Early messages are copied out of a link that is full, so its sender is waiting.
    if (bytes_copied() != before && helper.fast_ticks < kTicksAfterRelief) helper.fast_ticks = kTicksAfterRelief;
  }
}

}  // namespace

// Over UCX, Open MPI's probe mostly turns only its messages, and not its windows. Any probe turns MPI's engine only if
// it finds nothing, and only on a communicator with other ranks.
int turn_mpi(void* /*context*/) {
  if (host.progress.address) return host.progress(), 0;
  constexpr int kTags = 32768;  // that every MPI has
  static std::atomic<int> tag{kTags - 1};
  int found = 0;
  host.Iprobe(host.any_source, tag.load(), host.world, &found, host.no_status());
  if (found) tag = (tag + 1) % kTags;
  return 0;
}

void turn_tutti() {
  {
    const InsideTutti inside;
    tutti_progress(helper.context);
  }
  MpiRequest::reap();
}

void start_helper(tutti_comm* context) {
  helper.context = context;
  helper.thread = core::quiet_thread("tutti-mpi", help);
}

void expect_requests() {
  const bool slow = helper.fast_ticks.load(std::memory_order_relaxed) <= 0;
  helper.fast_ticks.store(kFastTicks, std::memory_order_relaxed);
  if (slow) helper.called.notify_one();
}

void stop_helper() {
  if (helper.thread.joinable()) {
    {
      const std::lock_guard lock(helper.mutex);
      helper.stopping = true;
      helper.called.notify_one();
    }
    helper.thread.join();
  }
}

}  // namespace tutti::preload
