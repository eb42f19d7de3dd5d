// The latest bytes of a TCP stream, from the first that the peer's host may lack. When a connection is reset, its
// kernel discards what it had not delivered, so that is repeated from here. Messages are staged here too, and so a
// short one is kept at no cost.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>

namespace tutti::core {

// Positions count the bytes of the stream. Messages start at multiples of 8, in the stream and in memory.
class History {
 public:
  // Pages that are never reached cost nothing.
  explicit History(size_t longest_message)
      : least_(3 * longest_message + 2 * kWarmBytes), capacity_(least_), memory_(new std::byte[capacity_]) {}

  uint64_t begin() const { return begin_; }
  uint64_t end() const { return begin_ + size_; }
  std::span<const std::byte> from(uint64_t position) const { return {memory_.get() + (position - begin_), room()}; }

  // Whether a message can follow without a call to make_room().
  bool has_room(size_t bytes) const { return size_ + bytes <= trim_at_; }
  // Forgets what lies before `acknowledged`, unless moving the rest is not worth it yet. False if memory has run out.
  bool make_room(size_t bytes, uint64_t acknowledged) {
    const size_t dropped = (std::max(acknowledged, begin_) - begin_) / 8 * 8, kept = size_ - dropped;
    const bool full = size_ + bytes > capacity_;
    calm_trims_ = 2 * kept < least_ / 3 ? calm_trims_ + 1 : 0;
    if ((full && (dropped < kept || kept + bytes > capacity_)) || (grown() && calm_trims_ >= kTrimsBeforeShrinking)) {
      if (!move_to(2 * (kept + bytes), dropped)) return false;
    } else if (full || dropped >= 4 * kept) {
      std::memmove(memory_.get(), memory_.get() + dropped, kept);
      begin_ += dropped, size_ = kept;
    }
    trim_at_ = std::min(capacity_, size_ + std::max(bytes, kWarmBytes));
    return true;
  }
  std::byte* room() const { return memory_.get() + size_; }
  void append(size_t bytes) { size_ += bytes; }
  // Forgets everything, and passes over bytes that have arrived without being kept.
  void skip(size_t bytes) { begin_ += std::exchange(size_, 0) + bytes, trim_at_ = kWarmBytes; }

  bool grown() const { return capacity_ > least_; }
  void shrink(uint64_t acknowledged) {
    if (acknowledged == end()) move_to(least_, size_);
  }

 private:
  static constexpr size_t kWarmBytes = 16 << 10;  // short messages go round in this much
  static constexpr size_t kTrimsBeforeShrinking = 256;

  bool move_to(size_t capacity, size_t dropped) {
    capacity = std::max(capacity, least_);
    std::unique_ptr<std::byte[]> fresh(new (std::nothrow) std::byte[capacity]);
    if (!fresh) return false;
    std::copy(memory_.get() + dropped, room(), fresh.get());
    memory_ = std::move(fresh);
    capacity_ = capacity, begin_ += dropped, size_ -= dropped, trim_at_ = calm_trims_ = 0;
    return true;
  }

  const size_t least_;
  size_t capacity_, size_ = 0, trim_at_ = kWarmBytes, calm_trims_ = 0;
  std::unique_ptr<std::byte[]> memory_;
  uint64_t begin_ = 0;
};

}  // namespace tutti::core
