#include "lib/gpu/gpu.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tutti::core {

// Neither needs memory: the lists of spares have room for all that was ever made.
void Gpu::GiveBack::operator()(void* event) const noexcept {
  const std::lock_guard lock(gpu->mutex_);
  gpu->spare_events_.push_back(event);
}

void Gpu::GiveBack::operator()(std::byte* pinned) const noexcept {
  const std::lock_guard lock(gpu->mutex_);
  gpu->spare_pinned_.find(bytes)->second.push_back(pinned);
  gpu->lent_ -= bytes;
}

Gpu::Pinned Gpu::borrow(size_t bytes) {
  constexpr size_t kLeast = 16 << 10;
  bytes = std::bit_ceil(std::max(bytes, kLeast));
  const std::lock_guard lock(mutex_);
  std::vector<std::byte*>& spare = spare_pinned_[bytes];
  if (spare.empty()) {
    spare.reserve(std::bit_ceil(++pinned_blocks_));
    spare.push_back(allocate_pinned(bytes));
  }
  Pinned pinned(spare.back(), {this, bytes});
  spare.pop_back();
  lent_ += bytes;
  return pinned;
}

Gpu::Marker Gpu::record(void* stream) {
  std::unique_lock lock(mutex_);
  if (spare_events_.empty()) {
    spare_events_.reserve(std::bit_ceil(++events_));
    spare_events_.push_back(create_event());
  }
  Marker marker(spare_events_.back(), {this, 0});
  spare_events_.pop_back();
  lock.unlock();
  record_event(marker.get(), stream);
  return marker;
}

bool Gpu::reached(Marker& marker) {
  if (marker && marker.get_deleter().gpu->query_event(marker.get())) marker.reset();
  return !marker;
}

void copy_now(Gpu* to_gpu, std::byte* to, Gpu* from_gpu, const std::byte* from, size_t bytes) {
  constexpr size_t kPiece = 1 << 20;
  if (!to_gpu && !from_gpu) return void(std::memmove(to, from, bytes));
  const auto copy = [](Gpu* gpu, Gpu::Direction direction, std::byte* into, const std::byte* source, size_t count) {
    if (!gpu) return void(std::memcpy(into, source, count));
    gpu->start_copy(direction, into, source, count);
    gpu->finish_copies(direction);
  };
  const Gpu::Pinned between = (to_gpu ? to_gpu : from_gpu)->borrow(std::min(bytes, kPiece));
  for (size_t done = 0; done < bytes; done += kPiece) {
    const size_t piece = std::min(bytes - done, kPiece);
    copy(from_gpu, Gpu::Direction::to_host, between.get(), from + done, piece);
    copy(to_gpu, Gpu::Direction::to_device, to + done, between.get(), piece);
  }
}

}  // namespace tutti::core
