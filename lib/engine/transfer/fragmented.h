// Fragmentation, for a reduction whose single elements are larger than a message: each block is cut up by its
// sender and put together again by its receiver, which then holds it like an eager one.
#pragma once

#include "lib/engine/transfer/copy.h"
#include "lib/engine/transfer/peer_call.h"

namespace tutti::core {

class FragmentedSend {
 public:
  explicit FragmentedSend(const Transfer& transfer) : block_(transfer.bytes) {}

  static bool permitted(SendEnd& end, uint32_t block, size_t /*bytes*/) {
    const auto in_debt = [&] { return block >= end.credited + end.transfer.credits; };
    if (in_debt() && (end.call.drain(end.peer_call.peer), in_debt())) return end.peer_call.await();
    return end.peer_call.may_send(
        EagerBudget::kPerRank);  // more than any share, so that the receiver must have started
  }
  bool reserve(SendEnd& end, uint32_t /*block*/, size_t /*bytes*/, const std::byte* /*spent*/) {
    end.room = block_.data();
    return true;
  }
  static void post(SendEnd& end, uint32_t /*block*/, const std::byte* value, size_t bytes) {
    end.count(bytes);
    size_t sent = 0;
    do {
      const size_t piece = std::min(bytes - sent, end.transfer.fragment);
      end.peer_call.send_control(end.header_of(MessageKind::fragment), {value + sent, piece});
      sent += piece;
    } while (sent < bytes);
  }
  static void pause(SendEnd& /*end*/) {}
  static bool finished(const SendEnd& /*end*/) { return true; }

 private:
  std::vector<std::byte> block_;
};

class FragmentedReceive {
 public:
  // False if the fragment goes beyond a block of `bytes`.
  bool add(const Payload& fragment, size_t bytes) {
    if (fragment.bytes > bytes - filled_) return false;
    if (!block_) block_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
    copy_bytes(block_.get() + filled_, fragment.data, fragment.bytes, 0);
    filled_ += fragment.bytes;
    return true;
  }
  size_t filled() const { return filled_; }
  Payload take() { return {block_.release(), nullptr, 0, std::exchange(filled_, 0)}; }

 private:
  std::unique_ptr<std::byte[]> block_;
  uint32_t filled_ = 0;
};

}  // namespace tutti::core
