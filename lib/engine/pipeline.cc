// Runs the steps. This is the warm path: it allocates nothing, and calls only links and kernels.
#include "lib/engine/engine.h"

namespace tutti::core {
namespace {

constexpr uint32_t kBlocksPerNotice = 8;  // of those placed through a mapping, while their sender is not blocked

[[gnu::always_inline]] inline void copy(std::byte* to, const std::byte* from, size_t bytes, bool bypass) {
  if (bypass)
    copy_bypassing_cache(to, from, bytes);
  else if (bytes == 8)
    std::memcpy(to, from, 8);
  else if (bytes)
    std::memcpy(to, from, bytes);
}

}  // namespace

std::string Run::title() const {
  if (call_.kind != plan::Collective::message)
    return text(signature_.name(), call_.varied ? "v #" : " #", Stream::call_number(sequence_));
  const bool sends = call_.root == owner->rank();
  return text(sends ? "send" : "recv", " #", Stream::call_number(sequence_), " with tag ", stream_->tag);
}

void Run::start() {
  Communicator& communicator = *owner;
  sequence_ = stream_->next++;
  stream_->history[sequence_ % stream_->history.size()] = signature_;
  communicator.latest = {stream_, algorithm_};
  ++communicator.calls;
  ++moves_;
  status = TUTTI_OK;
  noted_ = false;
  first_stage_ = stages_.data();
  for (Contact& contact : contacts_) contact.heard = contact.asked = contact.exposed = false;
  stream_->running.push_back(this);
  engine_.running.push_back(this);
  if (engine_.trace) [[unlikely]]
    began_ = Clock::now();
  state_ = State::linking;
}

template <bool kBulk>
[[gnu::always_inline]] inline std::byte* Run::address(const Local& local, uint32_t block) const {
  std::byte* first = bases_[static_cast<int>(local.buffer)] + local.offset;
  if constexpr (!kBulk) return first;
  return first + (local.buffer == plan::Buffer::scratch ? block & (depth_ - 1) : block) * local.stride;
}

// Reads the link until the block is there or nothing is. The message that is expected next skips the inbox.
[[gnu::always_inline]] inline bool Run::pull(Inlet& inlet, uint32_t block) {
  for (Arrival arrival; inlet.link->receive(arrival);) {
    const Header &got = *arrival.header, &wanted = inlet.header;
    if (got.stream == wanted.stream && got.shape == wanted.shape && got.sequence == sequence_ &&
        got.call == wanted.call && got.transfer == wanted.transfer && got.kind == Kind::data && inlet.staged == block &&
        got.bytes == inlet.stage->elements(block) * inlet.width) [[likely]] {
      inlet.parcel(block) = {arrival.payload, inlet.link, arrival.token, got.bytes};
      inlet.staged = ++inlet.arrived;
      hear(*inlet.contact);
      return true;
    }
    engine_.inbox.dispatch(*inlet.contact->peer, arrival);
    if (inlet.arrived > block) return true;
  }
  awaited_ = inlet.contact;
  return false;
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
      if (outlet.room != value) copy(outlet.room, value, bytes, false);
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
template <bool kBulk>
[[gnu::always_inline]] inline bool Run::fire(Stage& stage, uint32_t block) {
  const std::byte** operand = operands_.data();
  for (const Stage::Source& source : stage.sources) {
    Inlet* inlet = source.inlet;
    if (inlet && inlet->arrived <= block && !pull(*inlet, block)) return false;
    if (!inlet)
      *operand++ = address<kBulk>(source.local, block);
    else if (!kBulk || block < inlet->staged)
      *operand++ = inlet->parcel(block).data;
    else
      *operand++ = inlet->offer ? inlet->offer + block * stage.stride * inlet->width : address<true>(stage.sink, block);
  }
  // Listening to a peer can make this rank speak, which would undo a reservation; so permission comes before room.
  for (Outlet& outlet : stage.outlets) {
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
  for (Outlet& outlet : stage.outlets)
    if (!find_room<kBulk>(outlet, block, bytes)) return false;

  const Time began = kBulk && engine_.trace ? Clock::now() : Time{};
  std::byte* sink = stage.sink ? address<kBulk>(stage.sink, block) : nullptr;
  const std::byte* value = operands_[0];
  const bool received = !stage.reduces && stage.sources[0].inlet;
  if (stage.reduces) {
    // Where sending is a copy into shared memory, the kernel makes that copy as it goes.
    const bool fills = !stage.outlets.empty() && (!sink || stage.outlets[0].contact->peer->transport->traits().maps);
    std::byte* room = fills ? stage.outlets[0].room : nullptr;
    std::byte *first = sink ? sink : room, *second = sink ? room : nullptr;
    const bool bypass = kBulk && stage.bypass && (second || stage.outlets.empty());
    const StandardFloats standard;
    if (stage.kernel)
      stage.kernel(first, second, value, operands_[1], count, bypass);
    else
      reducer_(stage.recipe, operands_.data(), first, second, count, bypass);
    value = second ? second : first;
  } else if (received && value != sink) {
    copy(sink, value, bytes, kBulk && stage.bypass);
    if (!kBulk || block < stage.sources[0].inlet->staged) engine_.counters.bytes_copied += bytes;
  }
  if constexpr (kBulk) {
    for (const Stage::Source& source : stage.sources)
      if (source.inlet && source.inlet->offer && !still_guarded(*source.inlet->mapping)) [[unlikely]]
        fail(TUTTI_ERR_PEER, owner->describe(source.inlet->contact->peer->rank),
             " gave up the call while its buffer was being read");
  }
  // The first outlet may hold the value for the others, so it goes last.
  for (auto outlet = stage.outlets.rbegin(); outlet != stage.outlets.rend(); ++outlet) {
    const bool from_home = kBulk && sink && stage.lendable && outlet->direct && outlet->room != value &&
                           !outlet->contact->peer->transport->traits().maps && (stage.reduces || received);
    send<kBulk>(*outlet, block, from_home ? sink : value, bytes);
  }
  if (sink && !stage.reduces && !received) copy(sink, value, bytes, kBulk && stage.bypass);
  for (const Stage::Source& source : stage.sources)
    if (source.inlet) consume<kBulk>(*source.inlet, block);
  if (kBulk && engine_.trace) [[unlikely]]
    engine_.trace->chunk(stage.reduces           ? "reduce"
                         : received              ? "receive"
                         : stage.outlets.empty() ? "copy"
                                                 : "send",
                         block, bytes, began);
  return true;
}

template <>
[[gnu::always_inline]] inline bool Run::advance_stages<false>() {
  Stage *const before = first_stage_, *const end = stages_.data() + stages_.size();
  for (; first_stage_ != end && fire<false>(*first_stage_, 0); ++first_stage_) first_stage_->done = 1;
  return first_stage_ != before;
}

// Each step takes a turn, on the blocks that the step before it has finished.
template <>
bool Run::advance_stages<true>() {
  Stage* const end = stages_.data() + stages_.size();
  bool moved = false;
  const uint32_t retired = first_stage_ == end ? blocks_ : stages_.back().done;
  uint32_t limit = first_stage_ == stages_.data() ? std::min(blocks_, retired + window_) : blocks_;
  for (Stage* stage = first_stage_; stage != end && limit > retired; limit = stage++->done) {
    const uint32_t before = stage->done, stop = std::min(limit, stage->blocks);
    const bool idle = !stage->sink && offers_ && std::ranges::all_of(stage->outlets, [](const Outlet& outlet) {
      return outlet.way == Outlet::Way::offered;
    });
    if (idle) stage->done = std::max(stage->done, stop);
    while (stage->done < stop && stage->done - before < burst_ && fire<true>(*stage, stage->done)) ++stage->done;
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

bool Run::advance() {
  bool moved = false;
  if (state_ == State::linking) {
    if (!linked_ && !link_up()) return false;
    for (Stage& stage : stages_) stage.done = 0;
    for (Inlet& inlet : inlets_) inlet.arrived = inlet.staged = 0;
    state_ = State::running;
    if (scratch_bytes_) {
      if (!engine_.spare_scratch.empty()) {
        scratch_ = std::move(engine_.spare_scratch.back());
        engine_.spare_scratch.pop_back();
      }
      if (scratch_.size() < scratch_bytes_ * depth_) scratch_.resize(scratch_bytes_ * depth_);
      bases_[2] = scratch_.data();
    }
    if (bulk_) open_windows();
    if (stream_->has_strays()) engine_.inbox.claim(*this);
    moved = true;
  }
  if (owner->failed()) [[unlikely]]
    return false;
  if (state_ == State::running) {
    moved |= bulk_ ? advance_stages<true>() : advance_stages<false>();
    moves_ += moved;
    if (first_stage_ != stages_.data() + stages_.size()) return moved;
  }
  const auto unsettled = [](const Contact& contact) {
    return contact.peer->link->issued() != contact.peer->link->settled();
  };
  if ((noted_ || state_ == State::settling || (must_settle_ && std::ranges::any_of(contacts_, unsettled))) && !settle())
    return moved;
  if (bulk_) {
    close_windows();
    for (const Pinned& pinned : pinned_)
      if (pinned.region && pinned.region->generation() != pinned.generation)
        fail(TUTTI_ERR_PEER, "its buffer on ", owner->describe_self(),
             " was taken from a stopped rank's reach when another call failed");
  }
  if (result_) [[unlikely]]
    std::memmove(result_, bases_[1], bytes_[1]);
  finish();
  return true;
}

}  // namespace tutti::core
