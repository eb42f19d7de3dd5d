#include "collectives/layout.h"

#include <algorithm>

namespace tutti::plan {
namespace {

size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }

// The size of the fewest, most even pieces of at most `most` that cover `count`; large ones end on a cache line.
size_t even_piece(size_t count, size_t most) {
  constexpr size_t kLine = 64;
  if (count == 0) return 1;
  const size_t piece = ceil_div(count, ceil_div(count, most));
  return piece < 4 * kLine ? piece : std::min(most, ceil_div(piece, kLine) * kLine);
}

}  // namespace

Layout::Layout(const Call& call, Cut cut, size_t chunk, const Segments& in, const Segments& out)
    : call_(call), cut_(cut), in_(in), out_(out) {
  const size_t most = std::max<size_t>(1, chunk / call.partial_width() / cut.widest);
  if (call.varied)
    part_ = most;
  else if (call.segmented())
    part_ = call.count <= most ? std::max<size_t>(call.count, 1) : even_piece(call.count, most);
  else
    part_ = even_piece(ceil_div(call.count, cut.parts), most);
}

Extent Layout::extent(Parts parts, Buffer buffer) const {
  Extent extent{.length = parts.count * part_};
  size_t left = 0;  // from the start to the end of the vector or of the parts
  if (call_.segmented()) {
    const Segments& segments = buffer == Buffer::output ? out_ : in_;
    const bool all = holds_all_parts(call_.kind, buffer);
    const size_t index = all ? parts.first : 0;
    extent.start = call_.varied ? segments.offsets[index] : index * call_.count;
    extent.stride = extent.length;
    left = call_.varied ? segments.counts[index] : parts.count * call_.count;
  } else {
    extent.start = std::min(parts.first * part_, call_.count);
    extent.stride = cut_.parts * part_;
    left = call_.count - extent.start;
  }
  extent.blocks = std::max<size_t>(1, ceil_div(left, extent.stride));
  extent.last = std::min(extent.length, left - (extent.blocks - 1) * extent.stride);
  return extent;
}

Extent Layout::extent(const Step& step) const {
  for (const Place source : step.sources)
    if (source.buffer <= Buffer::output) return extent(step.parts, source.buffer);
  const Place* sink = step.local_sink();
  return extent(step.parts, sink && sink->buffer == Buffer::output ? Buffer::output : Buffer::input);
}

}  // namespace tutti::plan
