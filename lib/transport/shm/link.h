// One rank's end of its link to another of the same host. It needs no handshake, socket or memory of its own.
#pragma once

#include "lib/memory/mapped_ranges.h"
#include "lib/transport/shm/slots.h"

namespace tutti::core::shm {

class ShmLink;

// What the links of one rank share.
struct HostLinks {
  Segment& segment;
  Counters& counters;
  Pool pool;
  List<ShmLink> watched{};  // those that have lately been used; the others' peers ring the doorbell
  bool pool_backed = false;
  bool armed = false;
};

class ShmLink final : public Link, Mappings {
 public:
  ShmLink(HostLinks& host, int local_rank);
  ~ShmLink() override { guard_ = 0; }

  bool establish() override { return true; }
  std::byte* reserve(size_t bytes, const std::byte* spent) override;
  std::byte* reserve_common(size_t bytes) override;
  void send(const Header& header) override;
  void send_from(const Header& header, std::byte* room, const std::byte* payload, Region* region) override;
  bool receive(Arrival& arrival) override;
  void release(uint32_t token) override;
  bool congested() const override;
  bool expose(Region& region, std::span<std::byte> memory, Window& window) override;
  std::byte* map(const Window& window, std::shared_ptr<Mapping>& holder) override;
  void allow_attaching() override;
  bool attach(std::span<const std::byte> memory, Window& window) override;
  bool read(const Window& window, uint64_t offset, std::span<std::byte> block) override;
  bool shares_core() override;
  void reclaim() override { loans_.settle(true); }

  // Of a link that is watched. arm() has its peer ring until the next arrival after the sleep.
  void arm() override;
  bool has_arrival() const;
  void age();
  void watch();

  const int local_rank;

 private:
  // In a link_word, beside the numbers of the pair's slots. With a slot, the cell's payload says where the bytes start.
  static constexpr uint32_t kNoSlot = 0xff, kOwnSlot = 0xfe;

  Cell& cell_at(Side& side, uint64_t number) const;
  bool fits_cell(size_t bytes) const { return sizeof(Cell) + bytes <= cell_bytes_; }
  bool has_cell();
  std::byte* reserve_own();
  std::byte* no_room();
  const std::byte* find_payload(Cell& cell, uint32_t slot);
  bool share_arena();

  Side &mine_, &theirs_;
  const uint32_t mask_, cell_bytes_;
  uint32_t expected_bytes_ = 0;  // of the next cell that arrives: as many as the last had
  uint64_t sent_ = 0, send_limit_, received_ = 0, released_ = 0;
  uint64_t out_of_turn_ = 0;  // cells after `released_` that have been released
  PairSlots::Room reserved_{kNoSlot, 0};
  unsigned idle_polls_ = 0;
  bool polled_ = false, short_of_room_ = false, starved_ = false;
  bool pair_backed_ = false, spare_backed_ = false;
  HostLinks& host_;
  PairSlots pair_;
  Loans loans_;
  Node<ShmLink> among_watched_;

  enum class Sharing : uint8_t { untried, admitted, done, unwelcome } sharing_ = Sharing::untried;  // of this arena
  Descriptor peer_arena_;
  MappedRanges mapped_;
  volatile uint64_t guard_;  // read by the peer, through the kernel
  bool tried_attaching_ = false;
};

}  // namespace tutti::core::shm
