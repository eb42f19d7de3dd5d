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

Layout::Layout(const Call& call, Cut cut, size_t chunk, const Segments& in, const Segments& out,
               std::span<const size_t> slots)
    : call_(call),
      cut_(cut),
      in_(in),
      out_(out),
      slots_(slots),
      slice_(std::max<size_t>(1, chunk / call.partial_width())) {
  const size_t most = std::max<size_t>(1, slice_ * cut.slices / cut.widest);
  if (call.varied) {
    part_ = most;
  } else if (call.segmented()) {
    part_ = call.count <= most ? std::max<size_t>(call.count, 1) : even_piece(call.count, most);
  } else {
    stripe_ = ceil_div(call.count, cut.stripes);
    part_ = even_piece(ceil_div(stripe_, cut.parts / cut.stripes), most);
  }
}

Extent Layout::extent(const Step& step, Place place, int slice) const {
  const Parts parts = step.parts_in(place);
  const Buffer buffer = place.buffer;
  Extent extent{.length = parts.count * (step.narrow ? std::min(slice_, part_) : part_)};
  size_t left = 0;  // from the start to the end of the stripe or of the parts
  if (buffer == Buffer::scratch && !slots_.empty()) {
    extent.start = slots_[parts.first];
    left = slots_[parts.end()] - extent.start;
    extent.stride = extent.length = std::max<size_t>(left, 1);
  } else if (call_.segmented()) {
    const Segments& segments = buffer == Buffer::output ? out_ : in_;
    const bool all = holds_all_parts(call_.kind, buffer);
    const size_t index = all ? parts.first : 0;
    extent.start = call_.varied ? segments.offsets[index] : index * call_.count;
    extent.stride = extent.length;
    left = call_.varied ? segments.counts[index] : parts.count * call_.count;
  } else {
    const size_t each = cut_.parts / cut_.stripes, stripe = parts.first / each;
    const size_t end = std::min((stripe + 1) * stripe_, call_.count);
    extent.start = std::min(stripe * stripe_ + parts.first % each * part_, end);
    extent.stride = each * part_;
    left = end - extent.start;
  }
  if (slice >= 0) {
    const size_t before = std::min(slice * slice_, extent.length);
    extent.length = std::min(slice_, extent.length - before);
    extent.skipped = std::min(before, left);
    extent.start += extent.skipped;
    left = extent.length ? left - extent.skipped : 0;
  }
  extent.blocks = std::max<size_t>(1, ceil_div(left, extent.stride));
  extent.last = std::min(extent.length, left - (extent.blocks - 1) * extent.stride);
  return extent;
}

Place Layout::measure(const Step& step) const {
  const Place* sink = step.local_sink();
  // A run of packed parts has a length only in scratch, and any other scratch is as long as the caller's parts.
  const auto decides = [&](Place place) {
    return slots_.empty() ? place.buffer <= Buffer::output : place.buffer == Buffer::scratch;
  };
  if (const auto source = std::ranges::find_if(step.sources, decides); source != step.sources.end()) return *source;
  if (sink && (decides(*sink) || !slots_.empty())) return *sink;
  return slots_.empty() ? input : step.sources[0];
}

}  // namespace tutti::plan
