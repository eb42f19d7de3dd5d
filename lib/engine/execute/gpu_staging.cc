#include "lib/engine/execute/gpu_staging.h"

#include <algorithm>
#include <bit>

namespace tutti::core {
namespace {

// In place, the side starts where the larger of the two buffers does.
std::array<size_t, 2> starts_of(const Schedule& schedule, GpuStaging::Bases bases) {
  if (!schedule.call.in_place) return {};
  const std::byte* side = std::min(bases[0], bases[1]);
  return {static_cast<size_t>(bases[0] - side), static_cast<size_t>(bases[1] - side)};
}

}  // namespace

GpuStaging::GpuStaging(const Schedule& schedule, Bases bases)
    : schedule_(schedule), ranges_(schedule, starts_of(schedule, bases)), homes_(ranges_.all().size()) {}

void GpuStaging::start(Bases bases, std::array<GpuBuffer, 2> buffers, std::byte* result) {
  buffers_ = std::move(buffers);
  gpus_ = {buffers_[0].gpu(), buffers_[1].gpu()};
  sides_ = bases;
  result_ = result ? result : bases[1];
  if (schedule_.call.in_place) {
    sides_[0] = std::min(bases[0], bases[1]);
    if (!gpus_[0]) gpus_[0] = gpus_[1];
  }
  for (const TouchedRanges::TouchedRange& range : ranges_.all()) {
    if (range.read) fetches_.gpu = gpus_[range.side];
    if (range.written) stores_.gpu = gpus_[range.side];
  }
}

// Gives the bytes that the ring needs.
size_t GpuStaging::lay_out() {
  constexpr size_t kLine = 64;
  size_t bytes = 0;
  for (size_t* home = homes_.data(); const TouchedRanges::TouchedRange& range : ranges_.all()) {
    *home++ = bytes;
    if (staged(range)) bytes += (std::min(range.bytes(), size_t{ring_} * batch_ * range.stride) + kLine - 1) & -kLine;
  }
  return bytes;
}

// Starting a copy takes microseconds, so it should be large; but a call should have enough of them to overlap.
void GpuStaging::make_ring() {
  constexpr size_t kLeastCopy = 128 << 10, kMostCopy = 1 << 20;
  Gpu& gpu = *(gpus_[0] ? gpus_[0] : gpus_[1]);
  batch_ = 1;
  ring_ = kMostBatches;
  if (const auto longest = std::ranges::max_element(ranges_.all(), {}, &TouchedRanges::TouchedRange::bytes);
      longest != ranges_.all().end()) {
    const size_t copy = std::clamp(longest->bytes() / kMostBatches, kLeastCopy, kMostCopy);
    batch_ = std::bit_floor(std::max<size_t>(copy / longest->stride, 1));
  }
  const size_t allowed = gpu.lent() < kPlenty ? kMostBytes : 0;
  while (lay_out() > allowed && ring_ * batch_ > 2) (batch_ > 1 ? batch_ : ring_) /= 2;
  batches_ = (schedule_.blocks + batch_ - 1) / batch_;
  pinned_ = gpu.borrow(lay_out());
}

std::byte* GpuStaging::address(const Local& local, uint32_t block) const {
  if (local.buffer == plan::Buffer::scratch) return nullptr;
  const size_t position = ranges_.start(local.buffer) + local.offset;
  const TouchedRanges::TouchedRange* range = ranges_.find(ranges_.side(local.buffer), position);
  if (!range || !staged(*range)) return nullptr;
  return &pinned_[homes_[range - ranges_.all().data()]] + (position - range->start) +
         block % (ring_ * batch_) * range->stride;
}

// A result that goes elsewhere than the output overwrites only input of the same or earlier blocks, which is fetched.
void GpuStaging::start_batch(Queue& queue) {
  const size_t batch = queue.started++;
  if (!queue.gpu) return;
  const bool fetches = queue.direction == Gpu::Direction::to_host;
  for (const size_t* home = homes_.data(); const TouchedRanges::TouchedRange& range : ranges_.all()) {
    const size_t stride = batch_ * range.stride, start = range.start + batch * stride, place = *home++;
    if (!(fetches ? range.read : range.written) || start >= range.end) continue;
    std::byte* pinned = &pinned_[place + batch % ring_ * stride];
    const size_t bytes = std::min(stride, range.end - start);
    if (fetches)
      queue.gpu->start_copy(queue.direction, pinned, sides_[range.side] + start, bytes);
    else
      queue.gpu->start_copy(queue.direction, result_ + (start - ranges_.start(plan::Buffer::output)), pinned, bytes);
  }
  queue.markers[batch % kMostBatches] = queue.gpu->mark(queue.direction);
}

bool GpuStaging::Queue::collect() {
  const uint32_t before = finished;
  while (busy() && Gpu::reached(markers[finished % kMostBatches])) ++finished;
  return finished != before;
}

bool GpuStaging::advance(uint32_t retired) {
  if (!pinned_) {
    if (!buffers_[0].ready() || !buffers_[1].ready()) return false;
    make_ring();
  }
  const uint32_t before = fetches_.started + stores_.started;
  const uint32_t whole_batches = retired == schedule_.blocks ? batches_ : retired / batch_;
  while (stores_.started < whole_batches) start_batch(stores_);
  bool moved = stores_.collect();
  while (fetches_.started < std::min(batches_, stores_.finished + ring_)) start_batch(fetches_);
  moved |= fetches_.collect();
  return moved || fetches_.started + stores_.started != before;
}

const Gpu* GpuStaging::awaited() const {
  for (const GpuBuffer& buffer : buffers_)
    if (buffer.awaited()) return buffer.awaited();
  return fetches_.busy() ? fetches_.gpu : stores_.busy() ? stores_.gpu : nullptr;
}

void GpuStaging::stop() noexcept {
  for (Queue* queue : {&fetches_, &stores_}) {
    try {
      if (queue->gpu && queue->busy()) queue->gpu->finish_copies(queue->direction);
    } catch (const std::exception&) {  // a GPU that has failed copies no more
    }
    *queue = {queue->direction};
  }
  buffers_ = {};
  pinned_.reset();
}

}  // namespace tutti::core
