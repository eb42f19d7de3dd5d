// Pools the small parts of a blocking alltoallv across hosts. Only a part's two ends know its size, so no other rank
// could pass it on. Here each part that fits travels with its length in a slot of an alltoall, which Tutti pools.
//
// Each slot also carries the size that its sender would have liked. So all ranks agree on the next call's, and while
// slots would not pay, they try them more and more seldom.
#pragma once

#include <tutti/tutti.h>

#include "lib/mpi/preload/datatypes/buffer.h"

namespace tutti::preload {

// Of a communicator, and the same on all its ranks.
struct SlotHistory {
  size_t capacity = 0;       // of the next call's slots
  size_t skip = 1, gap = 1;  // calls until the next that has slots, and between the last two
};

class SmallParts {
 public:
  // Sends those that fit, and takes them and those that have come out of the two buffers. Throws Failure.
  void exchange(tutti_comm* comm, SlotHistory& history, PackedBuffer& in, PackedBuffer& out);
  // After the other parts have moved. Throws Misuse for one that is too long.
  void deliver(const PackedBuffer& out);
  void clear();

 private:
  struct Head {
    uint16_t bytes;   // of the part, or kElsewhere
    uint16_t wanted;  // capacity
  };
  static constexpr uint16_t kElsewhere = UINT16_MAX;

  uint16_t best_capacity(const PackedBuffer& in);
  char* slot(int rank) const { return slots_.data() + rank * stride_; }
  Head head(int rank) const;

  Scratch slots_;
  size_t stride_ = 0;
  std::vector<int> far_;  // the ranks on other hosts, if this call has slots
  std::vector<size_t> sizes_;
};

}  // namespace tutti::preload
