#include "lib/engine/schedule/touched_ranges.h"

#include <algorithm>
#include <map>

namespace tutti::core {
namespace {

std::pair<int, size_t> order_of(const TouchedRanges::TouchedRange& range) { return {range.side, range.start}; }

}  // namespace

TouchedRanges::TouchedRanges(const Schedule& schedule, std::array<size_t, 2> starts)
    : in_place_(schedule.call.in_place), starts_(starts) {
  const size_t width = schedule.call.width();
  std::map<size_t, size_t> written;  // in the first block, by the steps so far: from where, to where
  const auto overwritten = [&](size_t start, size_t end) {
    const auto after = written.upper_bound(start);
    return after != written.begin() && std::prev(after)->second >= end;
  };
  const auto add = [&](const ScheduleStep& step, const Local& local, bool writes) {
    if (local.buffer > plan::Buffer::output || step.elements(0) == 0) return;
    const size_t first = start(local.buffer) + local.offset, first_end = first + step.elements(0) * width;
    const size_t end = first + (step.blocks - 1) * local.stride + step.last * width;
    const bool reads = !writes && (in_place_ ? !overwritten(first, first_end) : local.buffer == plan::Buffer::input);
    if (writes) written[first] = first_end;
    ranges_.push_back({side(local.buffer), first, end, local.stride, reads, writes});
  };
  for (const ScheduleStep& step : schedule.steps) {
    for (const ScheduleStep::Source& source : step.sources) add(step, source.local, false);
    add(step, step.sink, true);
  }
  merge(schedule.blocks == 1);
}

// The parts of one vector interleave, and so become one range. In a single block, neighbours can also share a copy.
void TouchedRanges::merge(bool single_block) {
  std::ranges::sort(ranges_, {}, order_of);
  const auto join = [&](auto belongs) {
    std::vector<TouchedRange> joined;
    for (const TouchedRange& range : ranges_) {
      if (joined.empty() || joined.back().side != range.side || !belongs(joined.back(), range)) {
        joined.push_back(range);
        continue;
      }
      TouchedRange& last = joined.back();
      last.end = std::max(last.end, range.end);
      last.read |= range.read;
      last.written |= range.written;
    }
    ranges_ = std::move(joined);
  };
  join([](const TouchedRange& one, const TouchedRange& next) { return next.start < one.end; });
  if (!single_block) return;
  join([](const TouchedRange& one, const TouchedRange& next) {
    return next.start == one.end && next.read == one.read && next.written == one.written;
  });
  for (TouchedRange& range : ranges_) range.stride = range.bytes();
}

const TouchedRanges::TouchedRange* TouchedRanges::find(int side, size_t position) const {
  const auto after = std::ranges::upper_bound(ranges_, std::pair(side, position), {}, order_of);
  if (after == ranges_.begin()) return nullptr;
  const TouchedRange& range = *std::prev(after);
  return range.side == side && position < range.end ? &range : nullptr;
}

}  // namespace tutti::core
