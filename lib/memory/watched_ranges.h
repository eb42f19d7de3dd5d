// Ranges of private anonymous memory, each of which knows whether its pages have changed.
//
// A thread of the program that changes watched pages waits for the listener. It may do so in a signal's handler, or
// while it has stopped all other threads, so the listener takes no lock and allocates nothing.
#pragma once

#include <array>
#include <atomic>
#include <functional>

#include "lib/memory/extent.h"
#include "lib/memory/userfault.h"

namespace tutti::core {

class WatchedRanges {
 public:
  static constexpr size_t kSlots = 256;

  explicit WatchedRanges(Userfault events) : events_(std::move(events)) {}

  // Marks ranges as changed, and calls `notify` after each, until the program closes the descriptor.
  void listen(const std::function<void()>& notify);

  // One thread at a time for these three. The first is false if the memory cannot be watched.
  bool watch(size_t slot, Extent memory);
  void forget(size_t slot);
  // Whether a part of the slot's range still has the pages that it had. It makes a system call.
  bool unchanged(size_t slot, Extent part);

  // As far as is known yet.
  bool changed(size_t slot) const { return ranges_[slot].changed; }

 private:
  struct Range {
    std::atomic<std::byte*> start{nullptr}, end{nullptr};
    std::atomic<bool> changed{false};
    std::array<Extent, 4> pieces;  // each in one mapping

    bool overlaps(Extent pages) const { return start < end_of(pages) && pages.data() < end; }
  };

  const Userfault events_;
  std::atomic<uint64_t> readings_{0};  // odd from before an event is read until it has had its effect
  std::array<Range, kSlots> ranges_;
};

}  // namespace tutti::core
