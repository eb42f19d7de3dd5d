// Runs the steps. This is the warm path: it allocates nothing, and calls only links and kernels.
#include "lib/engine/engine.h"

namespace tutti::core {
namespace {

constexpr uint32_t kBlocksPerNotice = 8;  // of those placed through a mapping, while their sender is not blocked

[[gnu::always_inline]] inline void copy(std::byte* to, const std::byte* from, size_t bytes, Hints hints) {
  if (hints)
    copy_with_hints(to, from, bytes, hints);
  else if (bytes == 8)
    std::memcpy(to, from, 8);
  else if (bytes)
    std::memcpy(to, from, bytes);
}

// Stops at the first index for which `visit` gives false.
template <Shape kShape, class Visit>
[[gnu::always_inline]] inline bool for_each_source(const Stage& stage, Visit visit) {
  if constexpr (kShape != Shape::any) return visit(0) && (kShape != Shape::combine || visit(1));
  for (size_t index = 0; index < stage.sources.size(); ++index)
    if (!visit(index)) return false;
  return true;
}

}  // namespace

std::string Run::title() const {
  if (call_.kind != plan::Collective::message)
    return text(signature_.name(), call_.varied ? "v #" : " #", Stream::call_number(sequence_));
  const bool sends = call_.root == owner->rank();
  return text(sends ? "send" : "recv", " #", Stream::call_number(sequence_), " with tag ", stream_->tag);
}

template <bool kBulk>
[[gnu::always_inline]] inline std::byte* Run::address(const Local& local, uint32_t block) const {
  std::byte* first = bases_[static_cast<int>(local.buffer)] + local.offset;
  if constexpr (!kBulk) return first;
  return first + (local.buffer == plan::Buffer::scratch ? block & (depth_ - 1) : block) * local.stride;
}

// Reads the link until the block is there, or `tries` looks have found nothing. The message that is expected next
// skips the inbox.
template <bool kBulk>
[[gnu::always_inline]] inline bool Run::pull(Inlet& inlet, uint32_t block, unsigned tries) {
  for (Arrival arrival;;) {
    if (!inlet.link->receive(arrival)) {
      if (--tries) continue;
      awaited_ = inlet.contact;
      return false;
    }
    const Header &got = *arrival.header, &wanted = inlet.header;
    const bool same_call = got.stream == wanted.stream && got.shape == wanted.shape && got.sequence == sequence_ &&
                           got.call == wanted.call && got.transfer == wanted.transfer;
    const uint32_t bytes = kBulk ? inlet.stage->elements(block) * inlet.width : wanted.bytes;
    if (same_call && got.kind == Kind::data && got.bytes == bytes && (!kBulk || inlet.staged == block)) [[likely]] {
      inlet.parcel(block) = {arrival.payload, inlet.link, arrival.token, bytes};
      inlet.staged = inlet.arrived = block + 1;
      hear(*inlet.contact);
      return true;
    }
    engine_.inbox.dispatch(*inlet.contact->peer, arrival);
    if (inlet.arrived > block) return true;
    if (owner->failed()) return false;  // that message showed a mismatch in an earlier call
  }
}

template <bool kBulk>
[[gnu::always_inline]] inline bool Run::find_room(Outlet& outlet, uint32_t block, size_t bytes) {
  Contact& contact = *outlet.contact;
  if constexpr (kBulk) {
    if (outlet.way == Outlet::Way::offered) return true;
    if (outlet.way == Outlet::Way::mapped) {
      outlet.room = outlet.mapped + block * outlet.stage->stride * outlet.width;
      return true;
    }
  }
  const Inlet* spent = outlet.reply_to;
  const bool in_slot = spent && (!kBulk || block < spent->staged);
  outlet.room = outlet.link->reserve(bytes, in_slot ? outlet.reply_to->parcel(block).data : nullptr);
  if (!outlet.room) awaited_ = &contact;
  return outlet.room != nullptr;
}

template <bool kBulk>
[[gnu::always_inline]] inline void Run::send(Outlet& outlet, uint32_t block, const std::byte* value, size_t bytes) {
  const Stage& stage = *outlet.stage;
  Region* lent = nullptr;
  if constexpr (kBulk) {
    if (outlet.way == Outlet::Way::offered) return;
    if (stage.lendable && outlet.direct && value == address<true>(stage.home, block)) lent = region(stage.home);
    outlet.header.bytes = bytes;
  }
  engine_.counters.bytes_sent += bytes;
  ++engine_.counters.data_messages;
  if constexpr (kBulk) {
    if (outlet.way == Outlet::Way::mapped) {
      if (outlet.room != value) copy(outlet.room, value, bytes, stage.hints & kFar);
      unannounced_ = true;
      if (++outlet.unannounced == kBlocksPerNotice || block + 1 == stage.blocks) announce(outlet);
      return;
    }
    if (outlet.way == Outlet::Way::written &&
        outlet.link->write(outlet.grant, block * stage.stride * outlet.width, {value, bytes}, *lent, outlet.ticket))
      return;
  }
  if (Contact& contact = *outlet.contact; !contact.heard) {
    Flow& flow = *contact.flow;
    if (flow.spent == 0 || static_cast<int32_t>(sequence_ - flow.last) > 0) flow.last = sequence_;
    flow.spent += bytes + Flow::kPerMessage;
  }
  outlet.header.sequence = sequence_;
  if (kBulk && outlet.maps && outlet.room != value) {
    if (outlet.contact->inlets.empty())
      outlet.contact->peer->filler.fill(outlet.room, value, bytes, stage.hints & kFar);
    else
      copy(outlet.room, value, bytes, stage.hints & kFar);
    engine_.counters.bytes_copied += bytes;
    value = outlet.room;
  }
  if (outlet.room == value)
    outlet.link->send(outlet.header);
  else
    outlet.link->send_from(outlet.header, outlet.room, value, lent);
}

template <bool kBulk>
[[gnu::always_inline]] inline void Run::consume(Inlet& inlet, uint32_t block) {
  if (!kBulk || block < inlet.staged) inlet.parcel(block).release();
  if constexpr (kBulk) {
    const uint32_t consumed = block + 1, blocks = inlet.stage->blocks;
    const bool sender_needs_it = block < inlet.staged && inlet.credited + inlet.credits < blocks;
    if (inlet.offer ? consumed == blocks : sender_needs_it && consumed - inlet.credited >= inlet.credits / 2) {
      inlet.credited = consumed;
      note(*inlet.contact, Kind::credit, inlet.header.transfer, std::as_bytes(std::span(&inlet.credited, 1)));
    }
  }
}

// One step on one block: all of it, or, if an operand or room for a result is lacking, none.
template <bool kBulk, Shape kShape>
[[gnu::always_inline]] inline bool Run::fire(Stage& stage, uint32_t block, unsigned tries) {
  constexpr bool kAny = kShape == Shape::any;
  const std::span<Stage::Source> sources = stage.sources;
  const std::span outlets(stage.outlets.data(), kAny ? stage.outlets.size() : kShape == Shape::send ? 1 : 0);
  const bool reduces = kAny ? stage.reduces : kShape == Shape::combine;
  const bool received = kAny ? !reduces && sources[0].inlet : kShape == Shape::receive;
  const bool stores = kAny ? static_cast<bool>(stage.sink) : kShape != Shape::send;
  const auto remote = [&](const Stage::Source& source) { return reduces ? source.inlet != nullptr : received; };

  Hints hints = stage.hints;
  std::array<const std::byte*, 2> few{};
  const std::byte** operands = kAny ? operands_.data() : few.data();
  const auto fetch = [&](size_t index) __attribute__((always_inline)) {
    Inlet* inlet = sources[index].inlet;
    if (!remote(sources[index]))
      operands[index] = address<kBulk>(sources[index].local, block);
    else if (inlet->arrived <= block && !pull<kBulk>(*inlet, block, tries))
      return false;
    else if (!kBulk || block < inlet->staged)
      operands[index] = inlet->parcel(block).data;
    else {
      operands[index] =
          inlet->offer ? inlet->offer + block * stage.stride * inlet->width : address<true>(stage.sink, block);
      hints &= kStream | kFar;
    }
    return true;
  };
  if (!for_each_source<kShape>(stage, fetch)) return false;
  // Listening to a peer can make this rank speak, which would undo a reservation; so permission comes before room.
  for (Outlet& outlet : outlets) {
    Contact& contact = *outlet.contact;
    if (kBulk && outlet.way != Outlet::Way::staged && outlet.way != Outlet::Way::written) continue;
    const bool held_back = !contact.heard && (contact.flow->spent >= Flow::kBudget ||
                                              (kBulk && outlet.awaits_clear && region(stage.home)));
    const auto in_debt = [&] {
      return kBulk && outlet.way == Outlet::Way::staged && block >= outlet.credited + outlet.credits;
    };
    if ((held_back && !await_word(contact)) || (in_debt() && (engine_.inbox.drain(*contact.peer), in_debt())))
        [[unlikely]] {
      awaited_ = &contact;
      return false;
    }
  }
  const size_t count = kBulk ? stage.elements(block) : stage.last, bytes = count * stage.width;
  for (Outlet& outlet : outlets)
    if (!find_room<kBulk>(outlet, block, bytes)) return false;

  const Time began = kBulk && engine_.trace ? Clock::now() : Time{};
  std::byte* sink = stores ? address<kBulk>(stage.sink, block) : nullptr;
  const std::byte* value = operands[0];
  if (reduces) {
    // Where sending is a copy into shared memory, the kernel makes that copy as it goes.
    const bool fills = !outlets.empty() && (!stores || outlets[0].maps);
    std::byte* room = fills ? outlets[0].room : nullptr;
    std::byte *first = stores ? sink : room, *second = stores ? room : nullptr;
    if (!second && !outlets.empty()) hints &= ~kStream;
    const StandardFloats standard;
    if (!kAny || stage.kernel)
      stage.kernel(first, second, value, operands[1], count, hints);
    else
      reducer_(stage.recipe, operands, first, second, count, hints);
    value = second ? second : first;
  } else if (received && value != sink) {
    copy(sink, value, bytes, hints);
    if (!kBulk || block < sources[0].inlet->staged) engine_.counters.bytes_copied += bytes;
  }
  if constexpr (kBulk) {
    for (const Stage::Source& source : sources)
      if (source.inlet && source.inlet->offer && !still_guarded(*source.inlet->mapping)) [[unlikely]]
        fail(TUTTI_ERR_PEER, owner->describe(source.inlet->contact->peer->rank),
             " gave up the call while its buffer was being read");
  }
  // The first outlet may hold the value for the others, so it goes last.
  for (size_t index = outlets.size(); index-- > 0;) {
    Outlet& outlet = outlets[index];
    const bool from_home = kBulk && stores && stage.lendable && outlet.direct && outlet.room != value && !outlet.maps &&
                           (reduces || received);
    send<kBulk>(outlet, block, from_home ? sink : value, bytes);
  }
  if (stores && !reduces && !received) copy(sink, value, bytes, hints);
  const auto let_go = [&](size_t index) __attribute__((always_inline)) {
    if (remote(sources[index])) consume<kBulk>(*sources[index].inlet, block);
    return true;
  };
  for_each_source<kShape>(stage, let_go);
  if (kBulk && engine_.trace) [[unlikely]]
    engine_.trace->chunk(reduces           ? "reduce"
                         : received        ? "receive"
                         : outlets.empty() ? "copy"
                                           : "send",
                         block, bytes, began);
  return true;
}

// True once the last step is done.
[[gnu::always_inline]] inline bool Run::advance_single(unsigned tries) {
  for (Stage* stage = first_stage_; stage != end_stage_; first_stage_ = ++stage) {
    const bool fired = stage->shape == Shape::send      ? fire<false, Shape::send>(*stage, 0)
                       : stage->shape == Shape::combine ? fire<false, Shape::combine>(*stage, 0, tries)
                       : stage->shape == Shape::receive ? fire<false, Shape::receive>(*stage, 0, tries)
                       : stage->shape == Shape::copy    ? fire<false, Shape::copy>(*stage, 0)
                                                        : fire_any(*stage, tries);
    if (!fired) return false;
    stage->done = 1;
  }
  return true;
}

[[gnu::noinline]] bool Run::fire_any(Stage& stage, unsigned tries) { return fire<false, Shape::any>(stage, 0, tries); }

// Each step takes a turn, on the blocks that the step before it has finished.
bool Run::advance_bulk() {
  Stage* const end = end_stage_;
  bool moved = false;
  const uint32_t retired = first_stage_ == end ? blocks_ : stages_.back().done;
  uint32_t limit = first_stage_ == stages_.data() ? std::min(blocks_, retired + window_) : blocks_;
  for (Stage* stage = first_stage_; stage != end && limit > retired; limit = stage++->done) {
    const uint32_t before = stage->done, stop = std::min(limit, stage->blocks);
    const bool idle = !stage->sink && offers_ && std::ranges::all_of(stage->outlets, [](const Outlet& outlet) {
      return outlet.way == Outlet::Way::offered;
    });
    if (idle) stage->done = std::max(stage->done, stop);
    while (stage->done < stop && stage->done - before < burst_ && fire<true, Shape::any>(*stage, stage->done))
      ++stage->done;
    if (stage->done >= stage->blocks) stage->done = limit;
    moved |= stage->done != before;
  }
  if (!moved && std::exchange(unannounced_, false))
    for (Outlet& outlet : outlets_)
      if (outlet.unannounced) announce(outlet);
  while (first_stage_ != end && first_stage_->done == blocks_) ++first_stage_;
  if (must_settle_)
    for (Contact& contact : contacts_)
      if (Link& link = *contact.peer->link; link.issued() != link.settled()) link.flush();
  return moved;
}

// True once nothing that the run has sent needs this process or the caller's buffers any more.
bool Run::settle() {
  for (Contact& contact : contacts_) {
    Peer& peer = *contact.peer;
    if (state_ == State::running || !peer.backlog.empty()) contact.mark = UINT64_MAX;
    if (!peer.backlog.empty() && peer.listening()) continue;
    if (contact.mark == UINT64_MAX) contact.mark = peer.link->issued();
  }
  state_ = State::settling;
  for (Contact& contact : contacts_) {
    Link& link = *contact.peer->link;
    awaited_ = &contact;
    if (link.settled() < contact.mark) link.flush();
    // A peer that has left in order has had all that it needed.
    if (link.settled() < contact.mark && contact.peer->state != Peer::State::departed) return false;
    for (const Outlet* outlet : offers_ ? std::span(contact.outlets) : std::span<Outlet*>()) {
      const auto unread = [&] {
        return outlet->way == Outlet::Way::offered && outlet->credited < outlet->stage->blocks;
      };
      if (unread() && (engine_.inbox.drain(*contact.peer), unread())) return false;
    }
  }
  return true;
}

void Run::end(tutti_status outcome, const std::string& cause) {
  if (outcome != TUTTI_OK) error = text(title(), " failed: ", cause);
  status = outcome;
  finish();
}

[[gnu::always_inline]] inline void Run::finish() {
  const auto remove = [this](std::vector<Run*>& runs) {
    if (runs.back() == this) [[likely]]
      runs.pop_back();
    else
      std::erase(runs, this);
  };
  remove(stream_->running);
  remove(engine_.running);
  state_ = State::ended;
  if (bulk_)
    for (Pinned& pinned : pinned_) pinned.region.reset();
  if (!scratch_.empty()) engine_.spare_scratch.push_back(std::move(scratch_));
  if (engine_.trace) [[unlikely]]
    engine_.trace->call(signature_.name(), algorithm_, Stream::call_number(sequence_), std::max(bytes_[0], bytes_[1]),
                        began_);
  if (callback) [[unlikely]]
    engine_.waiting.defer(*this);
  engine_.waiting.wake_sleepers();
}

// After the last step. True if the run has ended.
[[gnu::always_inline]] inline bool Run::conclude() {
  bool unsettled = noted_ || state_ == State::settling;
  if (must_settle_)
    for (const Contact& contact : contacts_) unsettled |= contact.peer->link->issued() != contact.peer->link->settled();
  if (unsettled && !settle()) return false;
  if (bulk_) close_bulk();
  if (result_) [[unlikely]]
    std::memmove(result_, bases_[1], bytes_[1]);
  finish();
  return true;
}

void Run::close_bulk() {
  close_windows();
  for (const Pinned& pinned : pinned_)
    if (pinned.region && pinned.region->generation() != pinned.generation)
      fail(TUTTI_ERR_PEER, "its buffer on ", owner->describe_self(),
           " was taken from a stopped rank's reach when another call failed");
}

// Once the links are up.
[[gnu::always_inline]] inline void Run::begin() {
  for (Stage* stage = first_stage_; stage != end_stage_; ++stage) stage->done = 0;
  for (Inlet& inlet : inlets_) inlet.arrived = inlet.staged = 0;
  state_ = State::running;
  if (scratch_bytes_) borrow_scratch();
  if (bulk_) open_windows();
  if (stream_->has_strays()) engine_.inbox.claim(*this);
}

void Run::borrow_scratch() {
  if (!engine_.spare_scratch.empty()) {
    scratch_ = std::move(engine_.spare_scratch.back());
    engine_.spare_scratch.pop_back();
  }
  if (scratch_.size() < scratch_bytes_ * depth_) scratch_.resize(scratch_bytes_ * depth_);
  bases_[2] = scratch_.data();
}

void Run::start(bool patient) {
  Communicator& communicator = *owner;
  Stream& stream = *stream_;
  sequence_ = stream.next++;
  stream.history[sequence_ % stream.history.size()] = signature_;
  communicator.latest = {&stream, algorithm_};
  ++communicator.calls;
  ++moves_;
  status = TUTTI_OK;
  noted_ = false;
  first_stage_ = stages_.data();
  for (Contact& contact : contacts_) contact.heard = contact.asked = contact.exposed = false;
  stream.running.push_back(this);
  engine_.running.push_back(this);
  if (engine_.trace) [[unlikely]]
    began_ = Clock::now();
  if (communicator.failed()) [[unlikely]]
    return end(communicator.failure.status, communicator.failure.cause);
  if (!linked_ || bulk_) {
    state_ = State::linking;
    return void(advance());
  }
  begin();
  if (!communicator.failed() && advance_single(patient ? patience_ : 1)) conclude();
}

bool Run::advance() {
  bool moved = state_ == State::linking;
  if (moved) {
    if (!linked_ && !link_up()) return false;
    begin();
  }
  if (owner->failed()) [[unlikely]]
    return false;
  if (state_ == State::running) {
    const Stage* const before = first_stage_;
    moved |= bulk_ ? advance_bulk() : (advance_single(1), first_stage_ != before);
    moves_ += moved;
    if (first_stage_ != end_stage_) return moved;
  }
  return conclude() || moved;
}

}  // namespace tutti::core
