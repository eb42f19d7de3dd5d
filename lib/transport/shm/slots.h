// Where a payload that is too long for its cell lies: in a slot of the pair, or in one of the sender's own.
#pragma once

#include <algorithm>
#include <bit>
#include <bitset>

#include "lib/base/list.h"
#include "lib/transport/shm/segment.h"

namespace tutti::core::shm {

// A pair's slots belong to neither end. Sending hands one over, and the receiver keeps it for its own next message, or
// replies in it. The lines that a core has just read are the ones it can write without asking the other core for them,
// which more than doubles the speed where the two share no cache. A side with too many slots hands the coldest back.
//
// A slot that comes back unused is written further on than last time, at lines that have left the reader's own cache.
// That doubles the speed of a one-way transfer. It starts over after 32 KiB, or they would leave the writer's too.
class PairSlots {
 public:
  struct Room {
    uint32_t slot, start;
  };

  // `memory` is empty for two ranks that are no pair. `first` is true at exactly one end.
  PairSlots(std::span<std::byte> memory, bool first, Side& mine, const Side& theirs)
      : memory_(memory), slot_bytes_(memory.size() / kPairSlots), mine_(mine), theirs_(theirs) {
    for (uint32_t slot = first; slot < kPairSlots; slot += 2) free_[free_count_++] = slot;
  }

  bool exist() const { return slot_bytes_ != 0; }
  std::byte* at(Room room) const { return memory_.data() + room.slot * slot_bytes_ + room.start; }

  // False if there is none for now.
  bool reserve(size_t bytes, const std::byte* spent, Room& room) {
    const size_t offset = reinterpret_cast<uintptr_t>(spent) - reinterpret_cast<uintptr_t>(memory_.data());
    replying_ = offset < memory_.size();
    starved_ = !replying_ && free_count_ == 0 && !take_back();
    if (starved_) return false;
    room.slot = replying_ ? offset >> std::countr_zero(slot_bytes_) : free_[free_count_ - 1];
    room.start = starts_[room.slot] + bytes <= std::min<size_t>(slot_bytes_, 32 << 10) ? starts_[room.slot] : 0;
    return true;
  }
  void send(Room room, uint32_t bytes) {
    constexpr uint32_t kWorthMoving = 2048;  // a shorter message gains less than its new page costs
    if (replying_)
      held_ &= ~(1U << room.slot);
    else
      --free_count_;
    starts_[room.slot] = bytes < kWorthMoving ? 0 : std::min(slot_bytes_, room.start + round_up(bytes, 128));
  }

  // False if the peer has named what is no place in a slot.
  bool receive(Room room, uint32_t bytes) {
    if (room.slot >= kPairSlots || size_t{room.start} + bytes > slot_bytes_) return false;
    held_ |= 1U << room.slot;
    starts_[room.slot] = room.start;
    return true;
  }
  void release(uint32_t slot) {
    if (!(held_ & 1U << slot)) return;  // a reply has gone in it
    held_ &= ~(1U << slot);
    take_back();  // they count as kept here, or the peer could be left with none
    free_[free_count_++] = slot;
    while (free_count_ > kMostKept) {
      mine_.handed_back.store(handed_back_ ^= 1U << free_[0], std::memory_order_release);
      std::shift_left(free_.begin(), free_.end(), 1);
      --free_count_;
    }
  }

  // A slot that is held may also be the one that this end lacks.
  bool congested() const { return (starved_ && held_) || std::popcount(held_) >= int{kPairSlots - kMostKept}; }

 private:
  static constexpr uint32_t kMostKept = 10;  // free slots that one side may hold

  bool take_back() {
    const uint32_t flipped = theirs_.handed_back.load(std::memory_order_acquire) ^ taken_back_;
    taken_back_ ^= flipped;
    for (uint32_t rest = flipped % (1U << kPairSlots); rest; rest &= rest - 1)
      free_[free_count_++] = std::countr_zero(rest);
    return flipped != 0;
  }

  const std::span<std::byte> memory_;
  const size_t slot_bytes_;
  Side& mine_;
  const Side& theirs_;
  uint32_t held_ = 0;  // slots of arrivals
  uint32_t handed_back_ = 0, taken_back_ = 0, free_count_ = 0;
  std::array<uint8_t, size_t{2} * kPairSlots> free_{};  // the warmest last
  std::array<uint32_t, kPairSlots> starts_{};  // in each slot: of what this end has read, or past what it has written
  bool replying_ = false, starved_ = false;
};

class Loans;

// The slots that a rank fills for any of its peers, so that its memory does not grow with their number. Several peers
// may read one. They are used in turn, so that a slot's lines have left its readers' caches. A rank that shares its
// core keeps to as few as it can, which stay in that core's cache.
class Pool {
 public:
  explicit Pool(bool crowded) : crowded_(crowded) {}

  // The same for every link, until one of them sends in it. False if there is none.
  bool next(uint32_t& slot);

 private:
  friend class Loans;

  void lend(uint32_t slot) {
    ++readers_[slot];
    free_.reset(slot), ready_.reset(slot);
  }
  void take_back(uint32_t slot) { free_[slot] = --readers_[slot] == 0; }

  using Slots = std::bitset<kPoolSlots>;
  const bool crowded_;
  Slots free_ = ~Slots(), ready_;  // the latter are used before any is asked back
  std::array<uint32_t, kPoolSlots> readers_{};
  List<Loans> open_;
};

// The slots of this rank that one peer has yet to release. When the pool is empty, the peer still has a spare slot to
// itself, so a link never waits for a third rank. Slots that are on loan when this ends are never used again, as a
// stopped peer might come back and read them.
class Loans {
 public:
  static constexpr uint32_t kMost = 16;

  Loans(Pool& pool, uint32_t spare, const Side& theirs, const RankHeader& peer)
      : pool_(pool), spare_(spare), theirs_(theirs), rank_header_(peer) {}

  // False if there is none for now.
  bool reserve(uint32_t& slot) {
    if (made_ - settled_ == kMost && (settle(), made_ - settled_ == kMost)) return false;
    if (pool_.next(slot)) return true;
    slot = spare_;
    return !spare_lent_;
  }
  // `cell` is the number of the message.
  void lend(uint32_t slot, uint64_t cell) {
    loans_[made_++ % kMost] = {slot, cell};
    slot == spare_ ? void(spare_lent_ = true) : pool_.lend(slot);
    pool_.open_.add(among_open_, *this);
  }

  // Takes back what the peer has released, or all of it.
  void settle(bool all = false) {
    const uint64_t released = theirs_.released.load(std::memory_order_acquire);
    for (all |= rank_header_.left.load(std::memory_order_acquire); settled_ != made_; ++settled_) {
      const auto [slot, cell] = loans_[settled_ % kMost];
      if (!all && cell >= released) return;
      slot == spare_ ? void(spare_lent_ = false) : pool_.take_back(slot);
    }
    among_open_.unlink();
  }

 private:
  struct Loan {
    uint32_t slot;
    uint64_t cell;
  };

  Pool& pool_;
  const uint32_t spare_;
  const Side& theirs_;
  const RankHeader& rank_header_;
  std::array<Loan, kMost> loans_{};
  uint32_t made_ = 0, settled_ = 0;
  bool spare_lent_ = false;
  Node<Loans> among_open_;
};

inline bool Pool::next(uint32_t& slot) {
  if (ready_.none()) {
    for (Loans& loans : open_) loans.settle();
    // Of these, more are free than on loan, so asking back costs a constant for each message.
    const size_t enough = 2 * (~free_).count() + 1;
    ready_ = crowded_ ? free_ & ~(~Slots() << enough) : free_;
  }
  slot = std::countr_zero(ready_.to_ullong());
  return ready_.any();
}

}  // namespace tutti::core::shm
