// The memory that the ranks of one host share. It is a sparse file, in which each rank has an area on its own NUMA
// node:
//
//   RankHeader | doorbell | a Side and its cells, for each peer | slots: the pool, one for each peer, those of its
//   pairs
//
// A message is a cell, which holds its header and a small payload; a larger payload is in a slot (see slots.h). Apart
// from the doorbell and the RankHeader, every word has one writer. Words with different writers are 128 bytes apart,
// because CPUs fetch cache lines in pairs. A rank is known here by its local rank: its number among the host's ranks.
#pragma once

#include <atomic>

#include "lib/transport/shm/fd_channel.h"
#include "lib/transport/transport.h"

namespace tutti::core::shm {

inline constexpr uint32_t kMostCells = 64;
inline constexpr uint32_t kPoolSlots = 64;
inline constexpr uint32_t kPairSlots = 16;

// The start of Segment::cell_bytes(), whose rest is for the payload.
struct Cell {
  Header header;  // link_word is written last: the message's number in the high 24 bits, and its slot in the low 8

  std::byte* payload() { return reinterpret_cast<std::byte*>(this + 1); }
};

// Whether a rank looks at a link by itself, or for what it wants its doorbell rung.
enum Watch : uint32_t { ring_for_message, ring_for_room_too, polled };

// Written by one rank, and read by one peer. Its cells follow.
struct Side {
  alignas(128) std::atomic<uint64_t> released;     // of the peer's cells
  alignas(128) std::atomic<uint32_t> handed_back;  // bit i flips each time that the pair's slot i goes back
  alignas(128) std::atomic<Watch> watch;
  std::atomic<bool> starved;    // it has no slot for this peer until the peer releases one
  std::atomic<bool> attaches;   // it can read the peer's memory
  std::atomic<uint64_t> guard;  // an address in its own process, which holds its cookie for as long as the link lasts
};

struct alignas(128) RankHeader {
  std::atomic<bool> asleep;                      // cleared by whoever wakes it
  std::atomic<bool> left;                        // it reads no more slots
  std::atomic<int> core;                         // where it last waited, or -1
  alignas(128) std::atomic<int> arenas_welcome;  // each takes one of its descriptors
  Address fd_channel, alarm;
  pid_t pid;
  uint64_t cookie;
};

class Segment {
 public:
  // `ranks` are the host's, in the job's numbers and in order. Afterwards peers may use this rank's area.
  Segment(Descriptor file, std::vector<int> ranks, int self, size_t slot_bytes, FdChannel fd_channel);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  int self() const { return self_; }
  int local_ranks() const { return static_cast<int>(ranks_.size()); }
  int local_rank_of(int rank) const {
    return static_cast<int>(std::ranges::lower_bound(ranks_, rank) - ranks_.begin());
  }
  int rank_at(int local_rank) const { return ranks_[local_rank]; }
  uint32_t cells() const { return cells_; }  // a power of two
  uint32_t cell_bytes() const { return cell_bytes_; }
  size_t slot_bytes() const { return slot_bytes_; }  // a power of two

  RankHeader& rank_header(int local_rank) const { return *reinterpret_cast<RankHeader*>(area(local_rank)); }
  // A bit for each local rank.
  std::span<std::atomic<uint64_t>> doorbell(int local_rank) const {
    return {reinterpret_cast<std::atomic<uint64_t>*>(&rank_header(local_rank) + 1), (ranks_.size() + 63) / 64};
  }
  Side& side(int writer, int reader) const {
    return *reinterpret_cast<Side*>(area(writer) + sides_at_ + reader * (sizeof(Side) + size_t{cells_} * cell_bytes_));
  }
  // Those that only `writer` fills: its pool, and then one for each local rank.
  std::span<std::byte> own_slots(int writer) const {
    return {area(writer) + slots_at_, (kPoolSlots + ranks_.size()) * slot_bytes_};
  }
  // Empty unless the two ranks are a pair.
  std::span<std::byte> pair_slots(int local_rank) const;

  // Slots get their memory on first use, so that touching them cannot raise SIGBUS. Throws.
  void back(std::span<std::byte> slots) const;

  // Tells a peer to look at its link to this rank, and wakes it if it sleeps.
  void ring(int local_rank) const;
  int alarm() const { return alarm_.get(); }
  void clear_alarm() const;

  FdChannel fd_channel;

 private:
  std::byte* area(int local_rank) const { return mapping_.data() + local_rank * area_bytes_; }

  const Descriptor file_;
  const std::vector<int> ranks_;
  const int self_, block_;
  const uint32_t cell_bytes_, cells_;
  const size_t slot_bytes_, sides_at_, slots_at_, area_bytes_;
  Mapping mapping_;
  Descriptor alarm_;
};

}  // namespace tutti::core::shm
