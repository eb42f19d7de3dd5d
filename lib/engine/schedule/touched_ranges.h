// The stretches of the caller's buffers that a schedule touches. Its blocks pass through each from start to end, so
// the few blocks that are in flight need only a window of each.
#pragma once

#include "lib/engine/schedule/schedule.h"

namespace tutti::core {

class TouchedRanges {
 public:
  struct TouchedRange {
    int side;           // the input or the output; in place, both are side 0
    size_t start, end;  // bytes, from the start of the side
    size_t stride;      // between blocks
    bool read = false;  // as it was before the call
    bool written = false;

    size_t bytes() const { return end - start; }
  };

  // `starts` says where in its side the input and the output begin, which is 0 unless the call is in place.
  TouchedRanges(const Schedule& schedule, std::array<size_t, 2> starts);

  std::span<const TouchedRange> all() const { return ranges_; }
  int side(plan::Buffer buffer) const { return in_place_ ? 0 : static_cast<int>(buffer); }
  size_t start(plan::Buffer buffer) const { return starts_[static_cast<int>(buffer)]; }
  // The range that holds the byte, or null.
  const TouchedRange* find(int side, size_t position) const;

 private:
  void merge(bool single_block);

  bool in_place_;
  std::array<size_t, 2> starts_;
  std::vector<TouchedRange> ranges_;  // in order, and disjoint
};

}  // namespace tutti::core
