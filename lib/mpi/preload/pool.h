// Objects that are used again and never destroyed, so that a warm call allocates nothing.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <vector>

namespace tutti::preload {

template <class T>
class ObjectPool {
 public:
  T& take() {
    if (T* latest = latest_.exchange(nullptr, std::memory_order_acquire)) return *latest;
    const std::lock_guard lock(mutex_);
    if (spare_.empty()) {
      if (spare_.capacity() <= all_.size()) spare_.reserve(2 * all_.size() + 1);  // so that give cannot fail
      return all_.emplace_back();
    }
    T& object = *spare_.back();
    spare_.pop_back();
    return object;
  }

  void give(T& object) {
    T* const earlier = latest_.exchange(&object, std::memory_order_acq_rel);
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
