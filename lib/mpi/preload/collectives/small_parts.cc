#include "lib/mpi/preload/collectives/small_parts.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "lib/mpi/preload/errors.h"

namespace tutti::preload {

SmallParts::Head SmallParts::head(int rank) const {
  Head head{};
  std::memcpy(&head, slot(rank), sizeof head);
  return head;
}

// The one that saves the most bytes on the wire, where every slot is sent whole and every message has its framing.
uint16_t SmallParts::best_capacity(const PackedBuffer& in) {
  constexpr size_t kFraming = 160, kMostInASlot = 2048, kMostInAll = 256 << 10, kFewestPeers = 4;
  if (far_.size() < kFewestPeers) return 0;
  const size_t most = std::min(kMostInASlot, kMostInAll / in.parts());
  sizes_.clear();
  for (const int rank : far_)
    if (in.size(rank) && in.size(rank) <= most) sizes_.push_back(in.size(rank));
  std::ranges::sort(sizes_);
  size_t best = 0;
  ptrdiff_t best_saving = 0;
  for (size_t spared = 0; const size_t size : sizes_) {
    spared += size + kFraming;
    if (const auto saving = static_cast<ptrdiff_t>(spared - far_.size() * (size + sizeof(Head))); saving > best_saving)
      best = size, best_saving = saving;
  }
  // Parts vary from call to call, and a plan is made for each size.
  return (best + 31) / 32 * 32;
}

void SmallParts::exchange(tutti_comm* comm, SlotHistory& history, PackedBuffer& in, PackedBuffer& out) {
  constexpr size_t kLongestGapForARank = 64;
  if (history.skip) return void(--history.skip);
  const int size = in.parts();
  for (int rank = 0; rank < size; ++rank)
    if (const std::string_view way = tutti_transport(comm, rank); way != "shm" && way != "self") far_.push_back(rank);
  if (far_.empty()) return void(history.skip = SIZE_MAX);

  stride_ = sizeof(Head) + history.capacity;
  std::fill_n(slots_.reserve(size * stride_), size * stride_, 0);
  const uint16_t wanted = best_capacity(in);
  for (int rank = 0; rank < size; ++rank) {
    const bool fits = in.size(rank) <= history.capacity && std::ranges::binary_search(far_, rank);
    const Head head{fits ? static_cast<uint16_t>(in.size(rank)) : kElsewhere, wanted};
    std::memcpy(slot(rank), &head, sizeof head);
    if (!fits) continue;
    in.pack_part(rank, head.bytes, slot(rank) + sizeof head);
    in.shorten(rank, 0);
  }
  require(tutti_alltoall(comm, slots_.data(), slots_.data(), 1, TUTTI_OPAQUE(stride_)));

  sizes_.clear();
  for (int rank = 0; rank < size; ++rank) {
    sizes_.push_back(head(rank).wanted);
    if (head(rank).bytes != kElsewhere) out.shorten(rank, 0);
  }
  std::ranges::nth_element(sizes_, sizes_.begin() + size / 2);
  history.capacity = sizes_[size / 2];
  history.gap = history.capacity ? 0 : std::min(2 * history.gap + 1, kLongestGapForARank * size);
  history.skip = history.gap;
}

void SmallParts::deliver(const PackedBuffer& out) {
  for (const int rank : far_) {
    const size_t bytes = head(rank).bytes;
    if (bytes == kElsewhere) continue;
    if (bytes > out.capacity(rank))
      throw Misuse{host.error_truncate, "rank " + std::to_string(rank) + " sends it " + std::to_string(bytes) +
                                            " bytes but it expects " + std::to_string(out.capacity(rank))};
    out.unpack_part(rank, bytes, slot(rank) + sizeof(Head));
  }
}

void SmallParts::clear() {
  far_.clear();
  slots_.trim();
}

}  // namespace tutti::preload
