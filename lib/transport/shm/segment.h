// The memory that a pair of ranks shares: a Side for each, and then the slots.
//
// A message is a cell, which holds its header and a tiny payload; a larger payload is in a slot. Every word has one
// writer, and words with different writers are 128 bytes apart, because CPUs fetch cache lines in pairs.
//
// Slots belong to neither end. Sending hands one over, and the receiver keeps it for its own next message, or replies
// in it. The lines that a core has just read are the ones it can write without asking the other core for them, which
// more than doubles the speed where the two share no cache. A side with too many slots hands the coldest back.
//
// A slot that comes back unused is written further on than last time, at lines that have left the reader's own cache.
// That doubles the speed of a one-way transfer. The cell's payload says where in the slot a message starts.
#pragma once

#include <atomic>

#include "lib/transport/link.h"

namespace tutti::core::shm {

inline constexpr uint32_t kCells = 64;
inline constexpr uint32_t kSlots = 16;
inline constexpr uint32_t kMostKept = 10;  // free slots that one side may hold
inline constexpr uint32_t kNoSlot = 0xff;
inline constexpr uint32_t kWorthMoving = 2048;  // bytes; a shorter message gains less than its new page costs

struct alignas(128) Cell {
  Header header;  // link_word is written last: the message's number in the high 24 bits, and its slot in the low 8
  std::byte payload[128 - sizeof(Header)];
};

enum Sleep : uint32_t { awake, until_message, until_room };

// Written by one rank, and read by the other.
struct Side {
  alignas(128) std::atomic<uint32_t> released;     // of the other side's cells
  alignas(128) std::atomic<uint32_t> handed_back;  // bit i flips each time that slot i goes back
  alignas(128) std::atomic<uint32_t> sleep;        // a Sleep, with a count of sleeps above it
  Cell cells[kCells];
};

struct alignas(4096) Segment {
  Side sides[2];
};

}  // namespace tutti::core::shm
