#include "lib/engine/schedule/lanes.h"

#include <algorithm>
#include <map>

namespace tutti::core {
namespace {

std::pair<int, size_t> order_of(const Lanes::Lane& lane) { return {lane.side, lane.start}; }

}  // namespace

Lanes::Lanes(const Schedule& schedule, std::array<size_t, 2> starts)
    : in_place_(schedule.call.in_place), starts_(starts) {
  const size_t width = schedule.call.width();
  std::map<size_t, size_t> written;  // in the first block, by the steps so far: from where, to where
  const auto overwritten = [&](size_t start, size_t end) {
    const auto after = written.upper_bound(start);
    return after != written.begin() && std::prev(after)->second >= end;
  };
  const auto add = [&](const Step& step, const Local& local, bool writes) {
    if (local.buffer > plan::Buffer::output || step.elements(0) == 0) return;
    const size_t first = start(local.buffer) + local.offset, first_end = first + step.elements(0) * width;
    const size_t end = first + (step.blocks - 1) * local.stride + step.last * width;
    const bool reads = !writes && (in_place_ ? !overwritten(first, first_end) : local.buffer == plan::Buffer::input);
    if (writes) written[first] = first_end;
    lanes_.push_back({side(local.buffer), first, end, local.stride, reads, writes});
  };
  for (const Step& step : schedule.steps) {
    for (const Step::Source& source : step.sources) add(step, source.local, false);
    add(step, step.sink, true);
  }
  merge(schedule.blocks == 1);
}

// The parts of one vector interleave, and so become one lane. In a single block, neighbours can also share a copy.
void Lanes::merge(bool single_block) {
  std::ranges::sort(lanes_, {}, order_of);
  const auto join = [&](auto belongs) {
    std::vector<Lane> joined;
    for (const Lane& lane : lanes_) {
      if (joined.empty() || joined.back().side != lane.side || !belongs(joined.back(), lane)) {
        joined.push_back(lane);
        continue;
      }
      Lane& last = joined.back();
      last.end = std::max(last.end, lane.end);
      last.read |= lane.read;
      last.written |= lane.written;
    }
    lanes_ = std::move(joined);
  };
  join([](const Lane& one, const Lane& next) { return next.start < one.end; });
  if (!single_block) return;
  join([](const Lane& one, const Lane& next) {
    return next.start == one.end && next.read == one.read && next.written == one.written;
  });
  for (Lane& lane : lanes_) lane.stride = lane.bytes();
}

const Lanes::Lane* Lanes::find(int side, size_t position) const {
  const auto after = std::ranges::upper_bound(lanes_, std::pair(side, position), {}, order_of);
  if (after == lanes_.begin()) return nullptr;
  const Lane& lane = *std::prev(after);
  return lane.side == side && position < lane.end ? &lane : nullptr;
}

}  // namespace tutti::core
