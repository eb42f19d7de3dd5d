#include "lib/transport/shm/transport.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>

#include "lib/base/prefetch.h"
#include "lib/memory/mapped_ranges.h"
#include "lib/net/exchange.h"
#include "lib/transport/poller.h"
#include "lib/transport/shm/segment.h"

namespace tutti::core {
namespace {

using namespace shm;

uint64_t file_size(const Descriptor& file) {
  struct stat status {};
  fstat(file.get(), &status);
  return status.st_size;
}

class ShmLink final : public Link {
 public:
  ShmLink(LinkRequest request, Poller<ShmLink>& poller, Counters& counters)
      : slot_bytes_(request.max_payload), counters_(counters), request_(std::move(request)), poller_(poller) {}
  ~ShmLink() override { poller_.remove(request_.socket); }

  // The dialler makes the segment, and each end passes its arena.
  bool establish() override {
    const uint64_t bytes = sizeof(Segment) + kSlots * slot_bytes_;
    if (request_.dialled && !mapping_.data()) {
      const Descriptor file = make_shared_file(bytes);
      mapping_ = Mapping(file.get(), 0, bytes);
      send_record(request_.socket, bytes, std::array{arena_descriptor(), file.get()});
    }
    uint64_t theirs = 0;
    std::vector<Descriptor> files;
    if (!receive_record(request_.socket, theirs, &files)) return false;
    if (theirs != bytes || files.size() != (request_.dialled ? 1 : 2) ||
        (!request_.dialled && file_size(files[1]) != bytes))
      fail(TUTTI_ERR_TRANSPORT, "the shared segment is not the one that was agreed");
    peer_arena_ = std::move(files[0]);
    if (!request_.dialled) {
      mapping_ = Mapping(files[1].get(), 0, bytes);
      send_record(request_.socket, bytes, std::array{arena_descriptor()});
    }
    auto* segment = reinterpret_cast<Segment*>(mapping_.data());
    mine_ = &segment->sides[request_.dialled];
    theirs_ = &segment->sides[!request_.dialled];
    slots_ = mapping_.data() + sizeof(Segment);
    for (uint32_t slot = request_.dialled; slot < kSlots; slot += 2) free_[free_count_++] = slot;
    poller_.add(request_.socket, EPOLLIN, this);
    return true;
  }

  std::byte* reserve(size_t bytes, const std::byte* spent) override {
    if (sent_ == send_limit_ && (send_limit_ = theirs_->released.load(std::memory_order_acquire) + kCells) == sent_)
      return no_room();
    if (bytes <= sizeof(Cell::payload)) {
      reserved_ = kNoSlot;
      return mine_->cells[sent_ % kCells].payload;
    }
    const size_t offset = reinterpret_cast<uintptr_t>(spent) - reinterpret_cast<uintptr_t>(slots_);
    replying_ = offset < kSlots * slot_bytes_;
    starved_ = !replying_ && free_count_ == 0 && !take_back();
    if (starved_) return no_room();
    reserved_ = replying_ ? offset >> std::countr_zero(slot_bytes_) : free_[free_count_ - 1];
    reserved_at_ = bytes <= slot_bytes_ - starts_[reserved_] ? starts_[reserved_] : 0;
    return slots_ + reserved_ * slot_bytes_ + reserved_at_;
  }

  void send(const Header& header) override {
    if (reserved_ != kNoSlot) {
      if (replying_)
        held_ &= ~(1U << reserved_);
      else
        --free_count_;
      std::memcpy(mine_->cells[sent_ % kCells].payload, &reserved_at_, sizeof reserved_at_);
      const uint32_t end = reserved_at_ + (header.bytes + 127U) / 128 * 128;
      starts_[reserved_] = header.bytes < kWorthMoving ? 0 : std::min<size_t>(slot_bytes_, end);
    }
    Header& cell = mine_->cells[sent_ % kCells].header;
    std::memcpy(&cell, &header, offsetof(Header, link_word));
    std::atomic_ref(cell.link_word).store(++sent_ << 8 | reserved_, std::memory_order_release);
    // The next message then need not wait for its line, unless the peer has begun to look at it.
    fetch_for_writing(&mine_->cells[sent_ % kCells]);
    wake(until_message);
  }

  void send_from(const Header& header, std::byte* room, const std::byte* payload, Region* /*region*/) override {
    stage(room, payload, header.bytes);
    send(header);
    counters_.bytes_copied += header.bytes;
  }

  bool receive(Arrival& arrival) override {
    Cell& cell = theirs_->cells[received_ % kCells];
    const uint32_t word = std::atomic_ref(cell.header.link_word).load(std::memory_order_acquire), slot = word & 0xff;
    if (word - slot != (received_ + 1) << 8) return false;
    uint32_t start = 0;
    if (slot != kNoSlot) std::memcpy(&start, cell.payload, sizeof start);
    if (slot == kNoSlot ? cell.header.bytes > sizeof cell.payload
                        : slot >= kSlots || start % 8 || size_t{start} + cell.header.bytes > slot_bytes_) {
      fault_ = "the shared segment is corrupt";
      return false;
    }
    if (slot != kNoSlot) held_ |= 1U << slot, starts_[slot] = start;
    arrival = {&cell.header, slot == kNoSlot ? cell.payload : slots_ + slot * slot_bytes_ + start,
               received_++ << 8 | slot};
    return true;
  }

  void release(uint32_t token) override {
    if (const uint32_t slot = token & 0xff; slot != kNoSlot && held_ & 1U << slot) keep(slot);
    out_of_turn_ |= uint64_t{1} << ((token >> 8) - released_) % kCells;
    const int run = std::countr_one(out_of_turn_);
    out_of_turn_ = run == 64 ? 0 : out_of_turn_ >> run;
    mine_->released.store(released_ += run, std::memory_order_release);
    wake(until_room);
  }

  // A slot that is held may also be the one that this end lacks.
  bool congested() const override {
    return received_ - released_ > kCells / 2 || (starved_ && held_) ||
           std::popcount(held_) >= static_cast<int>(kSlots - kMostKept);
  }

  // The keys carry the block's range of the arena, and the address is an offset into that.
  bool expose(Region& region, std::span<std::byte> memory, Window& window) override {
    const ArenaRange range = region.shared();
    window = {region.offset_of(memory.data()), memory.size(), std::bit_cast<decltype(window.keys)>(range)};
    return range.bytes != 0;
  }

  std::byte* map(const Window& window, std::shared_ptr<Mapping>& holder) override {
    const auto range = std::bit_cast<ArenaRange>(window.keys);
    if (!mapped_.has(range)) {
      const uint64_t end = file_size(peer_arena_);
      if (range.offset > end || range.bytes > end - range.offset || range.bytes < page_size() ||
          range.bytes % page_size())
        fail(TUTTI_ERR_TRANSPORT, request_.peer, " named memory that it does not have");
    }
    if (const auto& mapping = mapped_.find_or_map(peer_arena_.get(), range); holder != mapping) holder = mapping;
    if (window.address > holder->size() || window.bytes > holder->size() - window.address)
      fail(TUTTI_ERR_TRANSPORT, request_.peer, " named a window outside its block");
    return holder->data() + window.address;
  }

  // A sender looks at `sleep` with no fence before it, as a fence would double the cost of a message. It can miss a
  // rank that is just falling asleep, which is why the engine's first sleep is a short one.
  void arm() override {
    mine_->sleep.store(++sleeps_ << 2 | (std::exchange(short_of_room_, false) ? until_room : until_message));
  }
  void disarm() override { mine_->sleep.store(awake, std::memory_order_relaxed); }
  void clear_wakeups() const {
    std::array<char, 256> rings;
    recv(request_.socket.get(), rings.data(), rings.size(), MSG_DONTWAIT);
  }

 private:
  std::byte* no_room() {
    short_of_room_ = true;
    // Blocked after arm(), so ask for the other kind of wake-up too.
    if (const uint32_t sleep = mine_->sleep.load(std::memory_order_relaxed); sleep % 4 == until_message)
      mine_->sleep.store(sleep + 1);
    return nullptr;
  }

  bool take_back() {
    const uint32_t flipped = theirs_->handed_back.load(std::memory_order_acquire) ^ taken_back_;
    taken_back_ ^= flipped;
    for (uint32_t rest = flipped % (1U << kSlots); rest; rest &= rest - 1)
      free_[free_count_++] = std::countr_zero(rest);
    return flipped != 0;
  }

  void keep(uint32_t slot) {
    held_ &= ~(1U << slot);
    take_back();  // they count as kept here, or the peer could be left with none
    free_[free_count_++] = slot;
    while (free_count_ > kMostKept) {
      mine_->handed_back.store(handed_back_ ^= 1U << free_[0], std::memory_order_release);
      std::shift_left(free_.begin(), free_.end(), 1);
      --free_count_;
    }
  }

  void wake(Sleep reason) {
    const uint32_t sleep = theirs_->sleep.load(std::memory_order_relaxed);
    if (sleep % 4 < reason || sleep == woken_) [[likely]]
      return;
    woken_ = sleep;
    ::send(request_.socket.get(), "", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  Side *mine_ = nullptr, *theirs_ = nullptr;
  std::byte* slots_ = nullptr;
  const size_t slot_bytes_;  // a power of two
  uint32_t sent_ = 0, send_limit_ = kCells, reserved_ = kNoSlot, reserved_at_ = 0;
  uint32_t received_ = 0, released_ = 0;
  uint64_t out_of_turn_ = 0;  // cells after `released_` that have been released
  uint32_t held_ = 0;         // slots of arrivals
  uint32_t handed_back_ = 0, taken_back_ = 0, free_count_ = 0;
  std::array<uint8_t, 2 * kSlots> free_{};  // the warmest last
  std::array<uint32_t, kSlots> starts_{};   // in each slot: of what this end has read, or past what it has written
  bool replying_ = false, starved_ = false, short_of_room_ = false;
  uint32_t sleeps_ = 0, woken_ = 0;
  Counters& counters_;

  LinkRequest request_;
  Poller<ShmLink>& poller_;
  Mapping mapping_;
  Descriptor peer_arena_;
  MappedRanges mapped_;
};

class ShmTransport final : public Transport {
 public:
  explicit ShmTransport(Counters& counters) : counters_(counters) {}

  std::unique_ptr<Link> open(LinkRequest request) override {
    return std::make_unique<ShmLink>(std::move(request), poller_, counters_);
  }
  int descriptor() const override { return poller_.descriptor(); }
  void disarm() override {
    poller_.collect([](const ShmLink& link) { link.clear_wakeups(); });
  }

 private:
  Counters& counters_;
  Poller<ShmLink> poller_;
};

}  // namespace

std::unique_ptr<Transport> make_shm_transport(Counters& counters) { return std::make_unique<ShmTransport>(counters); }

}  // namespace tutti::core
