#include "lib/transport/verbs/link.h"

#include <thread>

namespace tutti::core {
namespace {

// From here on a payload is bulk. Below it a copy is cheaper than waiting for the card to be done with the original.
constexpr size_t kBulkBytes = 4 << 10;
// A shorter chain waits for company while the lane has enough other work to last about a round trip.
constexpr size_t kWorthADoorbell = 8, kFillsTheWire = 48 << 10;

}  // namespace

VerbsLink::VerbsLink(VerbsHost& host, std::set<VerbsLink*>& registry, LinkRequest request)
    : host_(host),
      max_payload_(request.max_payload),
      registry_(registry),
      handshake_(std::make_unique<Handshake>(host, std::move(request))) {
  placed_.kind = Kind::placed;
  placed_.sequence = 1;
  registry_.insert(this);
}

VerbsLink::~VerbsLink() { registry_.erase(this); }

bool VerbsLink::establish() {
  if (first_) return true;
  if (!handshake_->advance(connection_)) return false;
  handshake_.reset();
  const RingCursor start(connection_.ring_bytes, record_bytes(max_payload_));
  outflow_ = Outflow(start);
  inflow_ = Inflow(start);
  incoming_ = connection_.rings->incoming();
  outgoing_ = connection_.rings->outgoing();
  first_ = connection_.lanes.front().get();
  striped_ = connection_.lanes.size() > 1;
  return open_ = true;
}

// ---- Sending ----

inline bool VerbsLink::has_room(size_t bytes) const {
  return open_ && outflow_.fits(record_bytes(bytes)) && first_->free_slots() > Lane::kSlotsForCredit &&
         issued_ - settled_ < work_.size();
}

std::byte* VerbsLink::reserve(size_t bytes, const std::byte* /*spent*/) {
  if (!has_room(bytes)) [[unlikely]]
    return make_room(bytes);
  return outgoing_ + outflow_.offset() + sizeof(Header);
}

[[gnu::noinline]] std::byte* VerbsLink::make_room(size_t bytes) {
  poll();
  return has_room(bytes) ? reserve(bytes, nullptr) : nullptr;
}

inline Notice VerbsLink::number(Notice::Type type, const Lane& lane, uint32_t record, uint16_t ticket) {
  return {type, outflow_.take(record), &lane == first_ ? inflow_.tell() : 0, ticket};
}

[[gnu::noinline]] void VerbsLink::queue_staged(const Header& header) {
  queue_message(header, header.bytes >= kBulkBytes ? *connection_.lanes[bulk_lane()] : *first_, nullptr, nullptr);
}

[[gnu::always_inline]] inline void VerbsLink::send_staged(const Header& header) {
  if (header.bytes >= kBulkBytes || first_->queued() != 0) return queue_staged(header);
  const uint32_t offset = outflow_.offset(), bytes = sizeof header + header.bytes;
  std::memcpy(outgoing_ + offset, &header, sizeof header);
  first_->post_alone({outgoing_ + offset, bytes, first_->local_key}, first_->peer_ring.slice(offset, bytes),
                     number(Notice::Type::message, *first_, record_bytes(header.bytes)));
  check(*first_);
}

void VerbsLink::send(const Header& header) { send_staged(header); }

[[gnu::noinline]] bool VerbsLink::send_pinned(const Header& header, const std::byte* payload, Region& region) {
  Lane& lane = *connection_.lanes[bulk_lane()];
  auto source = host_.pin(region, lane.card(), max_payload_);
  if (!source) return false;
  queue_message(header, lane, payload, std::move(source));
  return true;
}

void VerbsLink::send_from(const Header& header, std::byte* room, const std::byte* payload, Region* region) {
  if (region && header.bytes >= kBulkBytes && send_pinned(header, payload, *region)) return;
  stage(room, payload, header.bytes);
  host_.counters.bytes_copied += header.bytes;
  send_staged(header);
}

bool VerbsLink::expose(Region& region, std::span<std::byte> memory, Window& window) {
  window = {reinterpret_cast<uintptr_t>(memory.data()), memory.size(), {}};
  for (size_t at = 0; at < connection_.lanes.size(); ++at) {
    const auto pinned = host_.pin(region, connection_.lanes[at]->card(), max_payload_);
    if (!pinned) return false;
    window.keys[at] = pinned->remote_key();
  }
  return true;
}

bool VerbsLink::write(const Window& window, uint64_t offset, std::span<const std::byte> block, Region& region,
                      uint16_t ticket) {
  const size_t at = bulk_lane();
  Lane& lane = *connection_.lanes[at];
  if (block.size() > std::min(lane.rail().local.max_message, lane.rail().remote.max_message)) return false;
  auto source = host_.pin(region, lane.card(), max_payload_);
  if (!source) return false;
  const verbs::Slice from = source->slice(block);
  const verbs::RemotePointer to{window.address + offset, block.size(), window.keys[at]};
  queue(lane, Lane::Request().write(to, number(Notice::Type::placed, lane, 0, ticket).raw()).add(from),
        std::move(source));
  return true;
}

// The lane whose turn it is, or else the first, on which reserve() made sure of a slot.
size_t VerbsLink::bulk_lane() {
  if (!striped_) return 0;
  if (connection_.lanes[turn_]->queued() >= kWorthADoorbell) turn_ = (turn_ + 1) % connection_.lanes.size();
  return connection_.lanes[turn_]->free_slots() > Lane::kSlotsForCredit ? turn_ : 0;
}

// The payload is in the reserved room unless there is a source.
void VerbsLink::queue_message(const Header& header, Lane& lane, const std::byte* payload,
                              std::shared_ptr<const verbs::MemoryRegion> source) {
  const uint32_t offset = outflow_.offset();
  std::memcpy(outgoing_ + offset, &header, sizeof header);
  Lane::Request request;
  request.write(lane.peer_ring.slice(offset, sizeof header + header.bytes),
                number(Notice::Type::message, lane, record_bytes(header.bytes)).raw());
  request.add({outgoing_ + offset, sizeof header + (source ? 0 : size_t{header.bytes}), lane.local_key});
  if (source) request.add(source->slice({payload, header.bytes}));
  queue(lane, request, std::move(source));
}

void VerbsLink::queue(Lane& lane, const Lane::Request& request, std::shared_ptr<const verbs::MemoryRegion> source) {
  work_[issued_++ % work_.size()] = {&lane, lane.queue(request), outflow_.last(), std::move(source)};
  check(lane);
}

void VerbsLink::flush() {
  poll();
  for (size_t at = 0; open_ && at < connection_.lanes.size(); ++at) {
    Lane& lane = *connection_.lanes[at];
    if (lane.queued() == 0 || (lane.busy_bytes() >= kFillsTheWire && lane.queued() < kWorthADoorbell)) continue;
    lane.post_chain();
    check(lane);
    if (at == turn_) turn_ = (turn_ + 1) % connection_.lanes.size();
  }
  settle();
}

void VerbsLink::settle() {
  for (; settled_ != issued_; ++settled_) {
    Work& work = work_[settled_ % work_.size()];
    const bool done =
        work.source ? work.lane->completed() >= work.request : open_ && work.lane->posted() >= work.request;
    // A peer that has left cannot repeat a lost acknowledgement, but its goodbye says what it had received.
    if (!done && !(goodbye_ && outflow_.among(work.notice, *goodbye_))) return;
    work.source.reset();
  }
}

// ---- Receiving ----

[[gnu::always_inline]] inline void VerbsLink::poll(Lane& lane) {
  lane.poll([&](Notice notice) {
    if (&lane == first_) outflow_.credit(notice.retired());
    if (notice.type() == Notice::Type::goodbye)
      goodbye_ = notice.number();
    else if (notice.type() != Notice::Type::credit)
      inflow_.arrive(notice);
  });
  check(lane);
}

void VerbsLink::poll() {
  for (const auto& lane : connection_.lanes) poll(*lane);
  if (settled_ != issued_) settle();
  if (credit_owed_) [[unlikely]]
    send_credit();
}

bool VerbsLink::receive(Arrival& arrival) {
  Notice notice = inflow_.next();
  if (notice.type() == Notice::Type::none) {
    poll();
    notice = inflow_.next();
    if (notice.type() == Notice::Type::none) return false;
  }
  if (notice.type() == Notice::Type::placed) {
    placed_.transfer = notice.ticket();
    arrival = {&placed_, nullptr, inflow_.lend(0)};
    return true;
  }
  const auto* header = reinterpret_cast<const Header*>(incoming_ + inflow_.offset());
  if (header->bytes > max_payload_) [[unlikely]] {
    first_->note_failure("a message arrived damaged; check the cards' error counters");
    check(*first_);
    return false;
  }
  arrival = {header, reinterpret_cast<const std::byte*>(header + 1), inflow_.lend(record_bytes(header->bytes))};
  return true;
}

void VerbsLink::release(uint32_t token) {
  inflow_.release(token);
  if (inflow_.credit_due()) [[unlikely]]
    send_credit();
}

void VerbsLink::send_credit() {
  credit_owed_ = open_ && !goodbye_ && inflow_.credit_due();
  // The last slot may have been promised by reserve().
  if (!credit_owed_ || first_->free_slots() <= 1) return;
  credit_owed_ = false;
  const Notice notice(Notice::Type::credit, 0, inflow_.tell());
  // A chain that is waiting holds an older count, which must not arrive after this one.
  if (first_->queued() != 0) {
    first_->queue(Lane::Request().write(first_->peer_ring, notice.raw()));
    first_->post_chain();
  } else {
    first_->post_alone({outgoing_, 0, first_->local_key}, first_->peer_ring, notice);
  }
  check(*first_);
}

// ---- Sleeping, failing and ending ----

void VerbsLink::arm() {
  if (!open_) return;
  for (const auto& lane : connection_.lanes) {
    if (!lane->completions().arm()) lane->note_failure("the card cannot report completions; see dmesg");
    check(*lane);
  }
}

void VerbsLink::notify(const Card& card, const verbs::Event& event) {
  using enum verbs::EventType;
  const verbs::EventType type = event.type();
  const bool ends_queue = type == queue_pair_fatal || type == queue_pair_request_error ||
                          type == queue_pair_access_error || type == completion_queue_error;
  for (const auto& lane : connection_.lanes) {
    const bool hit = type == device_fatal
                         ? lane->card().get() == &card
                         : ends_queue && (event.concerns(lane->pair()) || event.concerns(lane->completions()));
    if (!hit) continue;
    lane->note_failure(text("the card reports \"", name(type), "\"; see the peer's error, and dmesg"));
    check(*lane);
  }
}

void VerbsLink::break_down(const Lane& lane) {
  if (!std::exchange(open_, false)) return;
  fault_ = lane.failure_text();
  for (const auto& each : connection_.lanes) each->pair().halt();
}

// False if there is no more point in waiting.
template <class Done>
bool VerbsLink::wait(Time deadline, Done done) {
  for (const Time start = Clock::now();; poll()) {
    if (!open_) return false;
    if (done()) return true;
    const Time now = Clock::now();
    if (goodbye_ || now >= deadline) return false;
    if (now - start > 50us) std::this_thread::sleep_for(100us);
  }
}

// The goodbye goes last and alone, so a peer that has seen it may end its queue pairs without another word.
void VerbsLink::close(Time deadline) {
  if (!open_) return;
  poll();
  const auto drain = [&](Lane& lane, const auto& make_last) {
    lane.post_chain();
    if (!wait(deadline, [&] { return lane.free_slots() != 0; })) return false;
    lane.queue(make_last());
    lane.post_chain();
    return wait(deadline, [&] { return !lane.busy(); });
  };
  for (const auto& lane : connection_.lanes)
    if (lane.get() != first_ && !drain(*lane, [&] { return Lane::Request().write(lane->peer_ring); })) return;
  drain(*first_, [&] {
    return Lane::Request().write(first_->peer_ring,
                                 Notice(Notice::Type::goodbye, inflow_.received(), inflow_.tell()).raw());
  });
}

}  // namespace tutti::core
