// Short parts, on a communicator that accepts a part with fewer elements than its slot. The sender cuts its blocks by
// its own count, so they are put together in the caller's buffer, and the steps then find the whole slot in place.
#pragma once

#include "lib/engine/transfer/peer_call.h"

namespace tutti::core {

class ShortReceive {
 public:
  ShortReceive(ReceiveEnd& end, size_t bytes) : end_(end), bytes_(bytes) {}

  // False if the block does not fit.
  bool add(const Payload& block) {
    if (end_.arrived == end_.transfer.blocks || block.bytes > bytes_ - filled_) return false;
    std::copy_n(block.data, block.bytes, slot() + filled_);
    end_.call.counters.bytes_copied += block.bytes;
    filled_ += block.bytes;
    if (whole()) return true;
    end_.credit(++blocks_);
    // This rank's sends may lead its receives only so far, and the sender may be waiting for them.
    const Transfer& transfer = end_.transfer;
    end_.arrived = transfer.slot->forwarded ? filled_ / transfer.bytes : transfer.blocks - 1;
    return true;
  }
  bool whole() const { return filled_ == bytes_; }

  const std::byte* data(uint32_t block) const { return slot() + block * end_.transfer.stride; }
  static void confirm() {}
  static void release(uint32_t /*block*/) {}

 private:
  std::byte* slot() const { return end_.call.output + end_.transfer.slot->offset; }

  ReceiveEnd& end_;
  size_t bytes_, filled_ = 0;
  uint32_t blocks_ = 0;
};

}  // namespace tutti::core
