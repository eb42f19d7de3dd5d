// The right to touch a context. Taking it uncontended is one atomic, and giving it up a plain store. Its holder never
// sleeps, so those who want it only spin and yield.
#pragma once

#include <sched.h>

#include <atomic>
#include <thread>

#include "lib/base/clock.h"

namespace tutti::core {

class Lock {
 public:
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  void lock() {
    if (!try_lock()) [[unlikely]]
      contend();
  }
  // For a thread that only looks, and so sleeps between its tries.
  bool try_lock_for(Duration longest) {
    ++wanted_;
    bool taken = false;
    for (const Time began = Clock::now(); !(taken = try_lock()) && Clock::now() - began < longest;)
      std::this_thread::sleep_for(20us);
    --wanted_;
    return taken;
  }
  void unlock() { held_.store(false, std::memory_order_release); }

  bool wanted() const { return wanted_.load(std::memory_order_relaxed) != 0; }
  // Lets a thread that is waiting for it have a turn.
  void pass() {
    unlock();
    while (wanted() && !held_.load(std::memory_order_relaxed)) sched_yield();
    lock();
  }

 private:
  [[gnu::noinline]] void contend() {
    ++wanted_;
    while (held_.load(std::memory_order_relaxed) || !try_lock()) sched_yield();
    --wanted_;
  }

  std::atomic<bool> held_{false};
  std::atomic<int> wanted_{0};
};

// The opposite of a lock guard.
class Unlocked {
 public:
  explicit Unlocked(Lock& lock) : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  Lock& lock_;
};

}  // namespace tutti::core
