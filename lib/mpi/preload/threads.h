// Atomics that only the program's threads write, which need no locked instruction while those take turns in MPI.
#pragma once

#include <atomic>

namespace tutti::preload {

// MPI_THREAD_MULTIPLE.
inline bool threads_overlap = false;

// Gives the sum.
inline int add(std::atomic<int>& count, int more) {
  if (threads_overlap) return count += more;
  const int sum = count.load(std::memory_order_relaxed) + more;
  count.store(sum, std::memory_order_relaxed);
  return sum;
}

template <class T>
T* swap_in(std::atomic<T*>& place, T* next) {
  if (threads_overlap) return place.exchange(next, std::memory_order_acq_rel);
  T* const earlier = place.load(std::memory_order_relaxed);
  place.store(next, std::memory_order_relaxed);
  return earlier;
}

}  // namespace tutti::preload
