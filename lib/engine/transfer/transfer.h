// What a call sends and receives, as far as that is the same each time that it runs.
//
// A transfer is a row of blocks from one rank to another. Both ends number their transfers alike, and settle between
// themselves in which way the blocks travel: see eager.h, put.h, get.h, cma.h, fragmented.h and short.h.
#pragma once

#include <optional>
#include <vector>

#include "lib/engine/peers/budget.h"
#include "lib/reduce/kernels.h"
#include "lib/wire/signature.h"

namespace tutti::core {

struct Transfer {
  uint32_t blocks = 1;
  size_t bytes = 0, last = 0;  // in a block, and in the last
  size_t stride = 0;           // between blocks, in a buffer

  uint32_t peer_call = 0;  // in Transfers::contacts
  uint16_t number = 0;     // among those between the two ranks, in this direction
  uint64_t shape = 0;      // of its signature
  uint32_t credits = 0;    // eager blocks that may be unconsumed
  size_t fragment = 0;     // most bytes in a message, if a block has more
  Hints hints = 0;

  // Where its blocks lie in the caller's memory, if they do: see plan::Step.
  int buffer = -1;
  size_t offset = 0;
  // These four are false unless it is large enough to be worth a window.
  bool lendable = false, offerable = false, placeable = false, attachable = false;
  bool fans_out = false;  // its step sends the same blocks to other peers
  bool large = false;
  bool awaits_grant = false;  // the receiver is sure to have a place for it
  int reply_to = -1;          // a receive from the same peer, whose slot the block may take

  // Of a receive that is all of one part of the output, and may be written from the start of the call.
  struct Slot {
    size_t offset;
    int part;
    bool forwarded;
  };
  std::optional<Slot> slot;

  size_t size(uint32_t block) const { return block + 1 == blocks ? last : bytes; }
  size_t total() const { return (blocks - 1) * bytes + last; }
  size_t window() const { return (blocks - 1) * stride + last; }
};

struct Transfers {
  struct WithPeer {
    int rank;                               // in the job
    std::vector<uint32_t> sends, receives;  // by their numbers
    bool must_clear = false;                // the peer would otherwise stall
  };

  Signature signature;
  Traffic traffic = Traffic::collectives;
  std::vector<WithPeer> peer_calls;  // by rank
  std::vector<Transfer> sends, receives;
  size_t max_payload = 0;
  std::array<bool, 2> pins{};     // whether a card may touch the input, and the output
  std::array<bool, 2> dense{};    // whether each has no gaps, which could be memory that is not the call's
  bool bulk = false;              // else every transfer is one eager block
  bool tries_attaching = false;   // else all that are attachable are attached
  bool copies_out_early = false;  // its blocks in flight can be more than shared memory has room for
  bool must_settle = false;       // a link may be unfinished when the sends are
};

}  // namespace tutti::core
