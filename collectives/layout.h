// Gives a plan's parts their elements.
//
// One vector (allreduce, broadcast, reduce, a message), or each stripe of it, is cut into blocks, and each block into
// equal parts; only the last block is ragged. Where part j is rank j's, block b is the b-th chunk of every part.
#pragma once

#include <span>
#include <vector>

#include "collectives/plan.h"

namespace tutti::plan {

// Each rank's part of a buffer, in elements. Only the v forms have these.
struct Segments {
  std::vector<size_t> counts, offsets;
  bool operator==(const Segments&) const = default;
};

// The elements that one step touches in one buffer: `length` at `start + block * stride`, and `last` in its last block.
struct Extent {
  size_t start = 0, length = 0, stride = 0, last = 0;
  size_t blocks = 1;   // a step with no elements still runs once
  size_t skipped = 0;  // elements of its parts that come before its slice
  size_t total() const { return (blocks - 1) * length + last; }
};

class Layout {
 public:
  // `chunk` is the most bytes in a slice of a message. `in`, `out` and `slots` outlive the layout.
  Layout(const Call& call, Cut cut, size_t chunk, const Segments& in, const Segments& out,
         std::span<const size_t> slots = {});

  size_t part() const { return part_; }  // elements of one part in one block
  Extent extent(Parts parts, Buffer buffer) const { return extent(Step{parts}, {buffer}); }
  Extent extent(const Step& step, Place place) const { return extent(step, place, step.slice); }
  Extent extent(const Step& step) const { return extent(step, measure(step)); }
  size_t unsliced_total(const Step& step) const { return extent(step, measure(step), -1).total(); }
  bool idle(const Step& step) const { return step.slice > 0 && extent(step).total() == 0; }  // and so is left out

 private:
  Extent extent(const Step& step, Place place, int slice) const;
  Place measure(const Step& step) const;

  Call call_;
  Cut cut_;
  const Segments &in_, &out_;
  std::span<const size_t> slots_;
  size_t slice_, stripe_ = 0, part_;
};

// Whether a buffer holds every rank's part, or only this rank's.
inline bool holds_all_parts(Collective kind, Buffer buffer) {
  if (buffer == Buffer::output) return kind != Collective::reduce_scatter && kind != Collective::scatter;
  return kind != Collective::allgather && kind != Collective::gather;
}

}  // namespace tutti::plan
