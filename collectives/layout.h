// Gives a plan's parts their elements.
//
// One vector (allreduce, broadcast, reduce, a message) is cut into blocks, and each block into equal parts; only the
// last block is ragged. Where part j is rank j's, block b is the b-th chunk of every part.
#pragma once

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
  size_t blocks = 1;  // a step with no elements still runs once
  size_t total() const { return (blocks - 1) * length + last; }
};

class Layout {
 public:
  // `chunk` is the most bytes in a message. `in` and `out` outlive the layout.
  Layout(const Call& call, Cut cut, size_t chunk, const Segments& in, const Segments& out);

  size_t part() const { return part_; }  // elements of one part in one block
  Extent extent(Parts parts, Buffer buffer) const;
  Extent extent(const Step& step) const;

 private:
  Call call_;
  Cut cut_;
  const Segments &in_, &out_;
  size_t part_;
};

// Whether a buffer holds every rank's part, or only this rank's.
inline bool holds_all_parts(Collective kind, Buffer buffer) {
  if (buffer == Buffer::output) return kind != Collective::reduce_scatter && kind != Collective::scatter;
  return kind != Collective::allgather && kind != Collective::gather;
}

}  // namespace tutti::plan
