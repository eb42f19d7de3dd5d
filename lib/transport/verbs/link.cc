#include "lib/transport/verbs/link.h"

namespace tutti::core {
namespace {

// From here on a payload is bulk. Below it a copy is cheaper than waiting for the card to be done with the original.
constexpr size_t kBulkBytes = 4 << 10;
// A shorter chain waits for company while the lane has enough other work to last about a round trip.
constexpr size_t kWorthADoorbell = 8, kFillsTheWire = 48 << 10;

}  // namespace

VerbsLink::VerbsLink(VerbsHost& host, LinkRequest request)
    : host_(host),
      max_payload_(request.max_payload),
      last_resort_(request.last_resort),
      handshake_(std::make_unique<Handshake>(host, std::move(request), path_)) {
  windows_ = this;
  recovery_ = this;
  put_.kind = MessageKind::put;
  put_.sequence = 1;
}

bool VerbsLink::establish() {
  if (first_) return true;
  if (!handshake_->advance(connection_)) return false;
  handshake_.reset();
  incoming_ = connection_.rings->incoming();
  outgoing_ = connection_.rings->outgoing();
  flow().first = first_ = connection_.lanes.front().get();
  striped_ = connection_.lanes.size() > 1;
  return open_ = true;
}

// ---- Sending ----

inline bool VerbsLink::can_post() const {
  return open_ && connection_.flow.outflow.has_immediate() && first_->free_slots() > Lane::kSlotsForCredit;
}

inline bool VerbsLink::can_queue() const { return can_post() && issued_ - settled_ < work_.size(); }

inline bool VerbsLink::has_room(size_t bytes) const {
  return can_queue() && connection_.flow.outflow.has_space(record_bytes(bytes));
}

std::byte* VerbsLink::reserve(size_t bytes, const std::byte* /*spent*/) {
  if (!has_room(bytes)) [[unlikely]]
    return make_room(bytes);
  return outgoing_ + flow().outflow.offset() + sizeof(Header);
}

[[gnu::noinline]] std::byte* VerbsLink::make_room(size_t bytes) {
  poll();
  if (growth_ == Growth::none && !flow().outflow.has_space(record_bytes(bytes))) offer_growth();
  if (growth_ == Growth::offered && flow().offered && can_post()) move_outflow();
  return has_room(bytes) ? reserve(bytes, nullptr) : nullptr;
}

inline Immediate VerbsLink::number(Immediate::Type type, const Lane& lane, uint32_t record, uint32_t detail) {
  Outflow& outflow = flow().outflow;
  const uint32_t retired = &lane == first_ ? flow().inflow.tell() : 0;
  records_[(outflow.last() + 1) % kImmediates] = record                         ? outgoing_ + outflow.offset()
                                                 : type == Immediate::Type::put ? nullptr
                                                                                : kNoMessage;
  return {type, outflow.take(record), retired, detail};
}

[[gnu::noinline]] void VerbsLink::queue_staged(const Header& header) {
  queue_message(header, header.bytes >= kBulkBytes ? *connection_.lanes[bulk_lane()] : *first_, nullptr, nullptr);
}

[[gnu::noinline]] void VerbsLink::send_with_header(const Header& header) {
  const uint32_t offset = flow().outflow.offset();
  std::memcpy(outgoing_ + offset, &header, sizeof header);
  sent_.remember(header);
  post_now(number(Immediate::Type::message, *first_, record_bytes(header.bytes)), offset, sizeof header + header.bytes);
}

void VerbsLink::send(const Header& header) {
  const uint32_t bytes = header.bytes, offset = flow().outflow.offset();
  Lane& lane = *first_;
  if (bytes >= kBulkBytes || lane.queued() != 0) return queue_staged(header);
  std::byte* const record = outgoing_ + offset;
  if (!sent_.implies(header)) [[unlikely]]
    return send_with_header(header);
  const Immediate immediate = number(Immediate::Type::bare, lane, record_bytes(bytes), RecentHeaders::detail(header));
  std::memcpy(record, &header, sizeof header);  // as another link may have to repeat the message
  lane.post_alone({record + sizeof header, bytes}, offset + sizeof header, immediate);
  check(lane);
}

[[gnu::noinline]] void VerbsLink::send_large(const Header& header, std::byte* room, const std::byte* payload,
                                             Region* region) {
  if (region && header.bytes >= kBulkBytes) {
    Lane& lane = *connection_.lanes[bulk_lane()];
    if (auto source = host_.pin(*region, lane.card())) return queue_message(header, lane, payload, std::move(source));
  }
  std::memcpy(room, payload, header.bytes);
  host_.counters.bytes_copied += header.bytes;
  send(header);
}

void VerbsLink::send_from(const Header& header, std::byte* room, const std::byte* payload, Region* region) {
  const uint32_t bytes = header.bytes;
  if (!copy_if_tiny(room, payload, bytes)) return send_large(header, room, payload, region);
  host_.counters.bytes_copied += bytes;
  send(header);
}

bool VerbsLink::expose(Region& region, std::span<std::byte> memory, Window& window) {
  window = {reinterpret_cast<uintptr_t>(memory.data()), memory.size(), {}};
  for (size_t at = 0; at < connection_.lanes.size(); ++at) {
    const auto pinned = host_.pin(region, connection_.lanes[at]->card());
    if (!pinned) return false;
    window.keys[at] = pinned->remote_key();
  }
  return true;
}

std::function<void()> VerbsLink::pinning(Region& region) {
  for (const auto& lane : connection_.lanes)
    if (region.needs_pinning(lane->card().get()))
      return [&host = host_, &region, card = lane->card()] { host.pin(region, card); };
  return {};
}

PutWindows::Writable VerbsLink::reserve_write(size_t bytes, Region& region) {
  if (!can_queue() && (poll(), !can_queue())) return Writable::later;
  const Lane& lane = *connection_.lanes[write_lane_ = bulk_lane()];
  const bool fits = bytes <= std::min(lane.rail().local.max_message, lane.rail().remote.max_message);
  return fits && host_.pin(region, lane.card()) ? Writable::now : Writable::never;
}

void VerbsLink::write(const Window& window, uint64_t offset, std::span<const std::byte> block, Region& region,
                      uint16_t window_id) {
  Lane& lane = *connection_.lanes[write_lane_];
  auto source = host_.pin(region, lane.card());
  if (!source) fail(TUTTI_ERR_RESOURCE, "a buffer's pages were replaced while it was being sent");
  const verbs::Slice from = source->slice(block);
  const verbs::RemotePointer to{window.address + offset, block.size(), window.keys[write_lane_]};
  queue(lane, Lane::Request().write(to, number(Immediate::Type::put, lane, 0, window_id).raw()).add(from),
        std::move(source), block, window_id);
}

// The lane whose turn it is, or else the first, on which can_post() made sure of a slot.
size_t VerbsLink::bulk_lane() {
  if (!striped_) return 0;
  if (connection_.lanes[turn_]->queued() >= kWorthADoorbell) turn_ = (turn_ + 1) % connection_.lanes.size();
  return connection_.lanes[turn_]->free_slots() > Lane::kSlotsForCredit ? turn_ : 0;
}

// The payload is in the reserved room unless there is a source.
void VerbsLink::queue_message(const Header& header, Lane& lane, const std::byte* payload,
                              std::shared_ptr<const verbs::MemoryRegion> source) {
  const uint32_t offset = flow().outflow.offset();
  Header staged = header;
  if (source) staged.link_word = kPayloadElsewhere;
  std::memcpy(outgoing_ + offset, &staged, sizeof staged);
  sent_.remember(header);
  Lane::Request request;
  request.write(lane.peer_ring.slice(offset, sizeof header + header.bytes),
                number(Immediate::Type::message, lane, record_bytes(header.bytes)).raw());
  request.add({outgoing_ + offset, sizeof header + (source ? 0 : size_t{header.bytes}), lane.local_key});
  const std::span block(payload, source ? size_t{header.bytes} : 0);
  if (source) request.add(source->slice(block));
  queue(lane, request, std::move(source), block);
}

void VerbsLink::queue(Lane& lane, const Lane::Request& request, std::shared_ptr<const verbs::MemoryRegion> source,
                      std::span<const std::byte> block, uint16_t window_id) {
  work_[issued_++ % work_.size()] = {&lane,    lane.queue(request), flow().outflow.last(), std::move(source), block,
                                     window_id};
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
    if (!done && !(flow().goodbye && flow().outflow.among(work.immediate, *flow().goodbye))) return;
    work.source.reset();
  }
}

// ---- Receiving ----

[[gnu::always_inline]] inline void VerbsLink::poll_inline() {
  first_->queues().poll();
  check(*first_);
  if (striped_) poll_further_lanes();
  if (settled_ != issued_) settle();
  if (credit_owed_) [[unlikely]]
    send_credit();
  if (growth_ == Growth::none && flow().offered) [[unlikely]]
    offer_growth();
}

void VerbsLink::poll() { poll_inline(); }

void VerbsLink::poll_further_lanes() {
  for (const auto& lane : connection_.lanes) {
    if (&lane->queues() != &first_->queues()) lane->queues().poll();
    check(*lane);
  }
}

[[gnu::noinline]] bool VerbsLink::reject() {
  path_.heals = false;
  first_->note_failure("a message arrived damaged; check the cards' error counters");
  check(*first_);
  return false;
}

inline bool VerbsLink::lend(const Header& header, Arrival& arrival) {
  Inflow& inflow = flow().inflow;
  const uint32_t record = record_bytes(header.bytes);
  if (record > inflow.longest()) [[unlikely]]
    return reject();
  arrival = {&header, incoming_ + inflow.offset() + sizeof header, inflow.lend(record)};
  return true;
}

bool VerbsLink::receive(Arrival& arrival) {
  const Inflow& inflow = flow().inflow;
  if (inflow.next().type() == Immediate::Type::none) poll_inline();
  const Immediate immediate = inflow.next();
  if (immediate.type() == Immediate::Type::bare) return lend(received_.expand(immediate.detail()), arrival);
  return immediate.type() != Immediate::Type::none && receive_other(immediate, arrival);
}

[[gnu::noinline]] bool VerbsLink::receive_other(Immediate immediate, Arrival& arrival) {
  Inflow& inflow = flow().inflow;
  if (immediate.type() == Immediate::Type::message) {
    const Header& header = *reinterpret_cast<const Header*>(incoming_ + inflow.offset());
    received_.remember(header);
    return lend(header, arrival);
  }
  if (immediate.type() == Immediate::Type::put) {
    put_.transfer = immediate.detail();
    arrival = {&put_, nullptr, inflow.lend(0)};
    return true;
  }
  inflow.move_to(grown_cursor());
  incoming_ = connection_.grown_rings->incoming();
  release(inflow.lend(0));
  return receive(arrival);
}

void VerbsLink::release(uint32_t token) {
  flow().inflow.release(token);
  if (flow().inflow.credit_due()) [[unlikely]]
    send_credit();
}

void VerbsLink::send_credit() {
  credit_owed_ = open_ && !flow().goodbye && flow().inflow.credit_due();
  // The last slot may have been promised by reserve().
  if (!credit_owed_ || first_->free_slots() <= 1) return;
  credit_owed_ = false;
  post_now(Immediate(Immediate::Type::credit, 0, flow().inflow.tell()));
}

// A chain that is waiting holds an older count of credit, which must not arrive after this one.
void VerbsLink::post_now(Immediate immediate, size_t offset, size_t bytes) {
  if (first_->queued() != 0) {
    const verbs::Slice from(outgoing_ + offset, bytes, first_->local_key);
    first_->queue(Lane::Request().write(first_->peer_ring.slice(offset, bytes), immediate.raw()).add(from));
    first_->post_chain();
  } else {
    first_->post_alone({outgoing_ + offset, bytes}, offset, immediate);
  }
  check(*first_);
}

// ---- Growing ----

// If it cannot just now, the next poll or reserve() tries again.
void VerbsLink::offer_growth() {
  if (!open_ || leaving_ || flow().goodbye || first_->free_slots() <= 1) return;
  try {
    connection_.grown_rings = Rings::grown(record_bytes(max_payload_), connection_.lanes, *host_.budget);
  } catch (const std::exception& error) {
    path_.heals = !last_resort_;  // another verbs link would fare no better
    first_->note_failure(error.what());
    return check(*first_);
  }
  const Rings& grown = *connection_.grown_rings;
  Window offer{reinterpret_cast<uintptr_t>(grown.incoming()), grown.bytes(), {}};
  for (size_t at = 0; at < connection_.lanes.size(); ++at)
    offer.keys[at] = grown.region(*connection_.lanes[at]->card()).remote_key();
  const size_t offset = connection_.rings->bytes() - kOfferBytes;
  std::memcpy(outgoing_ + offset, &offer, sizeof offer);
  growth_ = Growth::offered;
  post_now(Immediate(Immediate::Type::offer, 0, flow().inflow.tell()), offset, sizeof offer);
}

Window VerbsLink::peers_offer() const {
  Window offer{};
  std::memcpy(&offer, connection_.rings->outgoing() - kOfferBytes, sizeof offer);
  return offer;
}

RingCursor VerbsLink::grown_cursor() const {
  return {static_cast<uint32_t>(std::min<uint64_t>(peers_offer().bytes, connection_.grown_rings->bytes())),
          record_bytes(max_payload_)};
}

// Only from reserve(), as room that it gave earlier lies in the first ring.
void VerbsLink::move_outflow() {
  post_now(number(Immediate::Type::moved, *first_, 0));
  growth_ = Growth::moved;
  flow().outflow.move_to(grown_cursor());
  outgoing_ = connection_.grown_rings->outgoing();
  const Window offer = peers_offer();
  for (size_t at = 0; at < connection_.lanes.size(); ++at) {
    Lane& lane = *connection_.lanes[at];
    lane.local_key = connection_.grown_rings->region(*lane.card()).local_key();
    lane.peer_ring = {offer.address, offer.bytes, offer.keys[at]};
  }
}

// ---- Failing and ending ----

void VerbsLink::break_down(const Lane& lane) {
  if (!open_) return;
  fault_ = lane.failure_text();
  halt();
}

// The event alone fails no link: an idle one, or one with nowhere else to go, is safer waiting for its port.
void VerbsLink::diagnose() {
  if (!open_ || last_resort_) return;
  host_.read_events();
  for (const auto& lane : connection_.lanes) {
    if (lane->card()->ports_down[lane->rail().path.port]) lane->note_failure("the port here is down");
    check(*lane);
  }
}

void VerbsLink::halt() {
  if (!std::exchange(open_, false)) return;
  for (const auto& each : connection_.lanes) each->pair().halt();
}

bool VerbsLink::connecting() const {
  return std::ranges::any_of(connection_.lanes,
                             [](const auto& lane) { return lane->transition() && lane->transition()->running(); });
}

// The goodbye goes last and alone, so a peer that has seen it may end its queue pairs without another word.
bool VerbsLink::finish() {
  if (!open_) return true;
  leaving_ = true;
  poll();
  for (const auto lanes = connection_.lanes.rbegin(); open_ && !flow().goodbye; ++lanes_told_) {
    if (lanes_told_ && lanes[lanes_told_ - 1]->busy()) return false;
    if (lanes_told_ == connection_.lanes.size()) break;
    Lane& lane = *lanes[lanes_told_];
    lane.post_chain();
    if (lane.free_slots() == 0) return false;
    Lane::Request last;
    if (&lane == first_)
      last.write(lane.peer_ring,
                 Immediate(Immediate::Type::goodbye, flow().inflow.received(), flow().inflow.tell()).raw());
    else
      last.write(lane.peer_ring);
    lane.queue(last);
    lane.post_chain();
  }
  return true;
}

}  // namespace tutti::core
