#include "lib/transport/shm/link.h"

#include <sched.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "lib/base/prefetch.h"

namespace tutti::core::shm {

ShmLink::ShmLink(HostLinks& host, int local_rank)
    : local_rank(local_rank),
      mine_(host.segment.side(host.segment.self(), local_rank)),
      theirs_(host.segment.side(local_rank, host.segment.self())),
      mask_(host.segment.cells() - 1),
      cell_bytes_(host.segment.cell_bytes()),
      send_limit_(host.segment.cells()),
      host_(host),
      pair_(host.segment.pair_slots(local_rank), local_rank > host.segment.self(), mine_, theirs_),
      loans_(host.pool, kPoolSlots + local_rank, theirs_, host.segment.rank_header(local_rank)),
      guard_(host.segment.rank_header(host.segment.self()).cookie) {
  mappings_ = this;
  mine_.guard = reinterpret_cast<uintptr_t>(&guard_);
  watch();
}

inline Cell& ShmLink::cell_at(Side& side, uint64_t number) const {
  return *reinterpret_cast<Cell*>(reinterpret_cast<std::byte*>(&side + 1) + (number & mask_) * cell_bytes_);
}

// ---- Sending ----

[[gnu::always_inline]] inline bool ShmLink::has_cell() {
  return sent_ != send_limit_ || (send_limit_ = theirs_.released.load(std::memory_order_acquire) + mask_ + 1) != sent_;
}

std::byte* ShmLink::reserve(size_t bytes, const std::byte* spent) {
  if (!has_cell()) return no_room();
  if (fits_cell(bytes)) {
    reserved_.slot = kNoSlot;
    return cell_at(mine_, sent_).payload();
  }
  if (!pair_.exist()) return reserve_own();
  if (!pair_backed_) [[unlikely]]
    host_.segment.back(host_.segment.pair_slots(local_rank)), pair_backed_ = true;
  return pair_.reserve(bytes, spent, reserved_) ? pair_.at(reserved_) : no_room();
}

std::byte* ShmLink::reserve_common(size_t bytes) {
  return fits_cell(bytes) || !has_cell() ? reserve(bytes, nullptr) : reserve_own();
}

[[gnu::noinline]] std::byte* ShmLink::reserve_own() {
  const Segment& segment = host_.segment;
  uint32_t slot = 0;
  const bool starved = !loans_.reserve(slot);
  if (starved != std::exchange(starved_, starved)) {
    mine_.starved = starved;
    if (starved) segment.ring(local_rank);
  }
  if (starved) return no_room();

  const size_t bytes = segment.slot_bytes();
  const std::span<std::byte> slots = segment.own_slots(segment.self());
  if (bool& backed = slot < kPoolSlots ? host_.pool_backed : spare_backed_; !backed) {
    segment.back(slot < kPoolSlots ? slots.first(kPoolSlots * bytes) : slots.subspan(slot * bytes, bytes));
    backed = true;
  }
  reserved_ = {kOwnSlot, slot};
  return &slots[slot * bytes];
}

[[gnu::noinline]] std::byte* ShmLink::no_room() {
  short_of_room_ = true;
  watch();
  if (host_.armed) arm();
  return nullptr;
}

// It looks at `watch` with no fence before it, as a fence would double the cost of a message. So it can miss a peer
// that has just stopped polling, which therefore goes on looking for a while, and makes its first sleep a short one.
void ShmLink::send(const Header& header) {
  Cell& cell = cell_at(mine_, sent_);
  if (reserved_.slot != kNoSlot) {
    reserved_.slot == kOwnSlot ? loans_.lend(reserved_.start, sent_) : pair_.send(reserved_, header.bytes);
    std::memcpy(cell.payload(), &reserved_.start, sizeof reserved_.start);
  }
  // `sequence` has just been stored, so it is loaded alone.
  std::memcpy(&cell.header, &header, offsetof(Header, sequence));
  std::memcpy(&cell.header.call, &header.call, offsetof(Header, link_word) - offsetof(Header, call));
  cell.header.sequence = header.sequence;
  std::atomic_ref(cell.header.link_word).store(++sent_ << 8 | reserved_.slot, std::memory_order_release);
  // The next message then need not wait for its line, unless the peer has begun to look at it.
  fetch_for_writing(&cell_at(mine_, sent_));
  if (theirs_.watch.load(std::memory_order_relaxed) != polled) [[unlikely]]
    host_.segment.ring(local_rank);
}

void ShmLink::send_from(const Header& header, std::byte* room, const std::byte* payload, Region* /*region*/) {
  stage(room, payload, header.bytes);
  send(header);
  host_.counters.bytes_copied += header.bytes;
}

// ---- Receiving ----

[[gnu::always_inline]] inline const std::byte* ShmLink::find_payload(Cell& cell, uint32_t slot) {
  const uint32_t bytes = cell.header.bytes;
  if (slot == kNoSlot) return (expected_bytes_ = sizeof cell + bytes) <= cell_bytes_ ? cell.payload() : nullptr;
  expected_bytes_ = 0;
  uint32_t start = 0;
  std::memcpy(&start, cell.payload(), sizeof start);
  if (slot != kOwnSlot)
    return start % 8 == 0 && pair_.receive({slot, start}, bytes) ? pair_.at({slot, start}) : nullptr;
  const std::span<std::byte> slots = host_.segment.own_slots(local_rank);
  const size_t offset = start * host_.segment.slot_bytes();
  return offset < slots.size() && bytes <= host_.segment.slot_bytes() ? &slots[offset] : nullptr;
}

bool ShmLink::has_arrival() const {
  const uint32_t word = std::atomic_ref(cell_at(theirs_, received_).header.link_word).load(std::memory_order_acquire);
  return word >> 8 == (received_ + 1) % (1 << 24);
}

bool ShmLink::receive(Arrival& arrival) {
  Cell& cell = cell_at(theirs_, received_);
  // So that its other lines travel along with the first, and not after it.
  for (uint32_t line = 64; line < expected_bytes_; line += 64)
    __builtin_prefetch(reinterpret_cast<std::byte*>(&cell) + line);
  if (!has_arrival()) return false;
  const uint32_t slot = cell.header.link_word & 0xff;
  const std::byte* payload = find_payload(cell, slot);
  if (!payload) [[unlikely]] {
    fault_ = "the shared segment is corrupt";
    return false;
  }
  arrival = {&cell.header, payload, static_cast<uint32_t>(received_++ << 8 | slot)};
  idle_polls_ = 0;
  if (!polled_) [[unlikely]]
    watch();
  return true;
}

void ShmLink::release(uint32_t token) {
  if (const uint32_t slot = token & 0xff; slot < kPairSlots) pair_.release(slot);
  out_of_turn_ |= uint64_t{1} << ((token >> 8) - released_) % kMostCells;
  const int run = std::countr_one(out_of_turn_);
  out_of_turn_ = run == 64 ? 0 : out_of_turn_ >> run;
  mine_.released.store(released_ += run, std::memory_order_release);
  if (theirs_.watch.load(std::memory_order_relaxed) == ring_for_room_too) [[unlikely]]
    host_.segment.ring(local_rank);
}

bool ShmLink::congested() const {
  const uint64_t held = received_ - released_;
  return held > mask_ / 2 + 1 || pair_.congested() || (held && theirs_.starved.load(std::memory_order_relaxed));
}

// ---- Being watched ----

void ShmLink::watch() {
  idle_polls_ = 0;
  host_.watched.add(among_watched_, *this);
  if (!host_.armed && !std::exchange(polled_, true)) mine_.watch.store(polled, std::memory_order_relaxed);
}

void ShmLink::arm() {
  polled_ = false;
  mine_.watch = std::exchange(short_of_room_, false) ? ring_for_room_too : ring_for_message;
}

void ShmLink::age() {
  constexpr unsigned kIdlePolls = 256;  // polls
  if (++idle_polls_ == kIdlePolls && polled_) arm();
  if (idle_polls_ == 2 * kIdlePolls) among_watched_.unlink();
}

bool ShmLink::shares_core() {
  const int core = sched_getcpu();
  std::atomic<int>& mine = host_.segment.rank_header(host_.segment.self()).core;
  if (mine.load(std::memory_order_relaxed) != core) mine.store(core, std::memory_order_relaxed);
  return host_.segment.rank_header(local_rank).core.load(std::memory_order_relaxed) == core;
}

// ---- Windows ----

// False if the peer has no descriptor to spare for it, or if it cannot be passed just now.
bool ShmLink::share_arena() try {
  RankHeader& peer = host_.segment.rank_header(local_rank);
  if (sharing_ == Sharing::untried) sharing_ = peer.arenas_welcome-- > 0 ? Sharing::admitted : Sharing::unwelcome;
  if (sharing_ == Sharing::unwelcome) return false;
  host_.segment.fd_channel.send(peer.fd_channel, FdChannel::FdKind::arena, arena_descriptor());
  sharing_ = Sharing::done;
  return true;
} catch (const Error&) {
  return false;
}

// The keys carry the block's range of the arena, and the address is an offset into that.
bool ShmLink::expose(Region& region, std::span<std::byte> memory, Window& window) {
  const ArenaRange range = region.shared();
  window = {region.offset_of(memory.data()), memory.size(), std::bit_cast<decltype(window.keys)>(range)};
  return range.bytes != 0 && (sharing_ == Sharing::done || share_arena());
}

std::byte* ShmLink::map(const Window& window, std::shared_ptr<Mapping>& holder) {
  const int rank = host_.segment.rank_at(local_rank);
  const auto range = std::bit_cast<ArenaRange>(window.keys);
  if (!mapped_.has(range)) {
    if (!peer_arena_) peer_arena_ = host_.segment.fd_channel.take(rank, FdChannel::FdKind::arena);
    struct stat status {};
    fstat(peer_arena_.get(), &status);
    const uint64_t end = status.st_size;
    if (range.offset > end || range.bytes > end - range.offset || range.bytes < page_size() ||
        range.bytes % page_size())
      fail(TUTTI_ERR_TRANSPORT, "rank ", rank, " named memory that it does not have");
  }
  if (const auto& mapping = mapped_.find_or_map(peer_arena_.get(), range); holder != mapping) holder = mapping;
  if (window.address > holder->size() || window.bytes > holder->size() - window.address)
    fail(TUTTI_ERR_TRANSPORT, "rank ", rank, " named a window outside its block");
  return holder->data() + window.address;
}

// ---- Cross-memory attach ----

void ShmLink::allow_attaching() {
  if (theirs_.guard && !std::exchange(tried_attaching_, true)) mine_.attaches = read({}, 0, {});
}

bool ShmLink::attach(std::span<const std::byte> memory, Window& window) {
  window = {reinterpret_cast<uintptr_t>(memory.data()), memory.size()};
  return theirs_.attaches.load(std::memory_order_relaxed);
}

// The guard is read after the block. It shows that the process id means the peer in this namespace too, and that the
// peer has not given this rank up.
bool ShmLink::read(const Window& window, uint64_t offset, std::span<std::byte> block) {
  const RankHeader& peer = host_.segment.rank_header(local_rank);
  uint64_t guard = 0;
  const std::array here{iovec{block.data(), block.size()}, iovec{&guard, sizeof guard}};
  const std::array there{iovec{std::bit_cast<void*>(window.address + offset), block.size()},
                         iovec{std::bit_cast<void*>(theirs_.guard.load()), sizeof guard}};
  process_vm_readv(peer.pid, here.data(), here.size(), there.data(), there.size(), 0);
  if (guard != peer.cookie) mine_.attaches = false;
  return guard == peer.cookie;
}

}  // namespace tutti::core::shm
