// Threads that have nothing to do until another thread or a peer acts. The first polls the links and an eventfd, and
// the others wait for a wake-up alone. Every method needs the lock.
#pragma once

#include <condition_variable>
#include <mutex>

#include "lib/base/clock.h"
#include "lib/base/descriptor.h"
#include "lib/engine/progress/lock.h"

namespace tutti::core {

class Sleepers {
 public:
  explicit Sleepers(Lock& lock) : lock_(lock) {}

  void wake() noexcept {
    if (count_) [[unlikely]]
      ring();
  }

  // Lets go of the lock. If this thread is the one to poll, it first calls `arm`, which adds what to poll and gives
  // false if there is work after all; and afterwards `disarm`.
  template <class Arm, class Disarm>
  void sleep(Duration longest, Arm arm, Disarm disarm) {
    const Counted counted(*this);
    if (!counted.polls) return wait_for_wakeup(longest);
    interests_.assign(1, {wakeup_.descriptor(), POLLIN});
    if (arm(interests_)) {
      const Unlocked unlocked(lock_);
      wait_for(interests_, longest);
    }
    wakeup_.clear();
    disarm();
  }

 private:
  struct Counted {
    explicit Counted(Sleepers& all) : all(all), polls(!std::exchange(all.polling_, true)) { ++all.count_; }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    ~Counted() { --all.count_, all.polling_ &= !polls; }
    Sleepers& all;
    const bool polls;
  };

  void wait_for_wakeup(Duration longest) {
    const uint64_t seen = rings_;
    const Unlocked unlocked(lock_);
    std::unique_lock lock(mutex_);
    rung_.wait_for(lock, longest, [&] { return rings_ != seen; });
  }

  [[gnu::noinline]] void ring() noexcept {
    wakeup_.ring();
    const std::lock_guard lock(mutex_);
    ++rings_;
    rung_.notify_all();
  }

  Lock& lock_;
  int count_ = 0;
  bool polling_ = false;
  EventFd wakeup_;
  std::vector<pollfd> interests_;
  std::mutex mutex_;
  std::condition_variable rung_;
  uint64_t rings_ = 0;  // written with both the lock and the mutex
};

}  // namespace tutti::core
