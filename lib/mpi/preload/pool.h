// Objects that are used again and never destroyed, so that a warm call allocates nothing.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

#include "lib/mpi/preload/threads.h"

namespace tutti::preload {

template <class T>
class ObjectPool {
 public:
  // One that has been given back, or null.
  T* take_used() {
    if (T* latest = swap_in<T>(latest_, nullptr)) return latest;
    const std::lock_guard lock(mutex_);
    if (spare_.empty()) return nullptr;
    T* const object = spare_.back();
    spare_.pop_back();
    return object;
  }

  T& take() {
    if (T* used = take_used()) return *used;
    const std::lock_guard lock(mutex_);
    if (spare_.capacity() <= all_.size()) spare_.reserve(2 * all_.size() + 1);  // so that give cannot fail
    return all_.emplace_back();
  }

  void give(T& object) {
    T* const earlier = swap_in(latest_, &object);
    if (!earlier) return;
    const std::lock_guard lock(mutex_);
    spare_.push_back(earlier);
  }

  // For when no other thread is left.
  std::deque<T>& all() { return all_; }

 private:
  std::atomic<T*> latest_{nullptr};  // spares the usual caller the mutex
  std::mutex mutex_;
  std::deque<T> all_;
  std::vector<T*> spare_;
};

}  // namespace tutti::preload
