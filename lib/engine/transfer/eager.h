// The eager protocol, which every link and every kind of memory allows: blocks travel in the link's own memory, on
// credit from the receiver. The link lends each block, so a reduction reads it where it arrived.
//
// kBulk is false in a call whose transfers are all one eager block.
#pragma once

#include <bit>

#include "lib/engine/transfer/copy.h"
#include "lib/engine/transfer/peer_call.h"

namespace tutti::core {

struct EagerSend {
  template <bool kBulk = true>
  [[gnu::always_inline]] static bool permitted(SendEnd& end, uint32_t block, size_t bytes) {
    if constexpr (!kBulk) return end.peer_call.may_send(bytes);
    const auto held_back = [&] {
      return (!end.peer_call.heard() && end.transfer.awaits_grant && end.lent()) ||
             block >= end.credited + end.transfer.credits;
    };
    if (held_back() && (end.call.drain(end.peer_call.peer), held_back())) return end.peer_call.await();
    return end.peer_call.may_send(bytes);
  }

  [[gnu::always_inline]] static bool reserve(SendEnd& end, uint32_t /*block*/, size_t bytes, const std::byte* spent) {
    end.room = end.transfer.fans_out ? end.link->reserve_common(bytes) : end.link->reserve(bytes, spent);
    return end.room || end.peer_call.await_room();
  }

  template <bool kBulk = true>
  [[gnu::always_inline]] static void post(SendEnd& end, uint32_t block, const std::byte* value, size_t bytes) {
    end.count(bytes);
    // The link's loads are wider than these stores, and would wait for each to reach the cache.
    if (end.header.context_id != end.call.context_id) end.header.context_id = end.call.context_id;
    if (const bool charged = end.peer_call.charge(bytes); end.header.charged != charged) end.header.charged = charged;
    end.header.sequence = end.call.id.sequence;
    Region* lent = nullptr;
    if constexpr (kBulk) {
      end.header.bytes = bytes;
      if (!end.peer_call.peer.traits.shared_slots) {
        if ((lent = end.lent())) value = end.home(block);
      } else if (end.room != value) {
        fill(end, value, bytes);
        value = end.room;
      }
    }
    if (end.room == value || bytes == 0)
      end.link->send(end.header);
    else
      end.link->send_from(end.header, end.room, value, lent);
  }

  static void pause(SendEnd& /*end*/) {}
  static bool finished(const SendEnd& /*end*/) { return true; }

 private:
  static void fill(SendEnd& end, const std::byte* value, size_t bytes) {
    if (end.peer_call.plan.receives.empty())
      end.peer_call.peer.copy_tuner.fill(end.room, value, bytes, end.transfer.hints & kFar);
    else
      copy_bytes(end.room, value, bytes, end.transfer.hints & kFar);
    end.call.counters.bytes_copied += bytes;
  }
};

class EagerReceive final : public Borrower {
 public:
  static size_t slots(const Transfer& transfer) { return std::bit_ceil(std::min(transfer.credits, transfer.blocks)); }

  // `slots` has as many as slots() gives.
  explicit EagerReceive(std::span<Payload> slots) : slots_(slots.data()), mask_(slots.size() - 1) {}

  // The first blocks of a transfer may be staged, and the rest go another way.
  uint32_t count() const { return count_; }
  bool full() const { return count_ - consumed_ > mask_; }
  bool holds_any() const { return count_ > consumed_; }
  // Or the other way round, if the blocks before this one have all been released.
  void begin_at(uint32_t block) { count_ = consumed_ = credited_ = block; }

  template <bool kBulk = true>
  void keep(ReceiveEnd& end, const Payload& payload) {
    slots_[kBulk ? count_ & mask_ : 0] = payload;
    end.arrived = count_ = kBulk ? count_ + 1 : 1;
  }

  template <bool kBulk = true>
  const std::byte* data(uint32_t block) const {
    return slots_[kBulk ? block & mask_ : 0].data;
  }

  template <bool kBulk = true>
  [[gnu::always_inline]] void release(ReceiveEnd& end, uint32_t block) {
    slots_[kBulk ? block & mask_ : 0].release();
    if constexpr (!kBulk) {
      end.arrived = count_ = 0;  // ready for the next call
    } else {
      consumed_ = block + 1;
      if (block == 0) credited_ = 0;
      const Transfer& transfer = end.transfer;
      if (credited_ + transfer.credits < transfer.blocks && consumed_ - credited_ >= transfer.credits / 2)
        end.credit(credited_ = consumed_);
    }
  }

  bool give_back(size_t most, Counters& counters) override {
    bool all = true;
    for (uint32_t block = consumed_; block < count_; ++block) {
      Payload& payload = slots_[block & mask_];
      if (payload.lender && payload.bytes <= most) payload.copy_out(counters);
      all &= !payload.lender;
    }
    return all;
  }

  void close() {
    for (; holds_any(); ++consumed_) slots_[consumed_ & mask_].release();
    among_borrowers.unlink();
    count_ = consumed_ = 0;
  }

 private:
  Payload* slots_;
  uint32_t mask_;
  uint32_t count_ = 0, consumed_ = 0, credited_ = 0;
};

}  // namespace tutti::core
