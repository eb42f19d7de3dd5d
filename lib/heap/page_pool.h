// Hands out runs of pages from segments of one kind, by best fit, and decides when freed pages go back to the kernel.
//
// Freed pages are dirty until then. They go back at once, unless the program has been faulting the same amount in again
// and again: the pool then learns to keep that much, for as long as it is used. Not thread-safe.
#pragma once

#include <array>
#include <functional>
#include <memory>

#include "lib/heap/heap_segment.h"

namespace tutti::core {

// Recognises a loop whose pages go back to the kernel only to be faulted in again.
class Churn {
 public:
  void purge(size_t bytes) { purged_ += bytes; }
  void fault(size_t bytes) { faulted_ += bytes; }
  // Before a purge: how many more bytes are worth keeping. None, until the loop has gone round a few times.
  size_t end_round();
  void fade();

 private:
  void record(size_t bytes);

  size_t purged_ = 0, faulted_ = 0;  // in this round
  std::array<size_t, 4> rounds_{};   // what each of the last ones faulted in again
  bool active_ = false;
};

class PagePool {
 public:
  using Segments = std::map<std::byte*, std::shared_ptr<HeapSegment>>;
  struct Listener {
    std::function<void(Extent)> discarding;                     // these pages are about to be replaced
    std::function<void(std::shared_ptr<HeapSegment>)> removed;  // it had nothing left in it
  };

  explicit PagePool(Listener listener) : listener_(std::move(listener)) {}

  void add(const std::shared_ptr<HeapSegment>& segment);
  const Segments& segments() const { return segments_; }
  // Null if the address is not this pool's.
  const std::shared_ptr<HeapSegment>* segment_of(std::byte* address) const;
  size_t bytes_in_use() const { return in_use_.bytes(); }
  std::vector<Extent> in_use(const HeapSegment& segment) const { return in_use_.within(segment.pages()); }

  // Free pages, at least `bytes` of them, and dirty ones if possible. Empty if a segment must be added.
  Extent find(size_t bytes) const;
  bool is_free(Extent pages) const { return free_.holds(pages); }
  // Returns the parts that may not be zeros.
  std::vector<Extent> take(Extent pages);
  void give_back(Extent pages);

  void discard(Extent pages);
  void purge_all() { purge(dirty_.bytes()); }
  // Purges as much as has lain unused since the last time.
  void decay();

  void hand_over_private_segments(PagePool& other);

 private:
  static constexpr size_t kLeastAllowance = 4 << 20;
  // Each free run that is left out of core dumps costs two of the 65,530 mappings that Linux usually allows.
  static constexpr size_t kMostHiddenRuns = 4096;

  void purge(size_t bytes);

  Listener listener_;
  Segments segments_;
  Extents in_use_, free_, dirty_;       // dirty pages are among the free
  size_t allowance_ = kLeastAllowance;  // of dirty bytes
  size_t idle_ = 0;                     // the fewest dirty bytes since decay()
  Churn churn_;
};

}  // namespace tutti::core
