// What the two ends of a run say besides data: that they have started, which windows they open, and credits.
#include <bit>

#include "lib/engine/engine.h"

namespace tutti::core {
namespace {

template <class Record>
std::span<const std::byte> as_payload(const Record& record) {
  return std::as_bytes(std::span(&record, 1));
}

template <class Record>
Record read_record(const Parcel& parcel, size_t index = 0) {
  Record record;
  std::memcpy(&record, parcel.data + index * sizeof record, sizeof record);
  return record;
}

}  // namespace

// The first time that all its links are up, the run learns from them how to pace its transfers.
bool Run::link_up() {
  awaited_ = nullptr;
  for (Contact& contact : contacts_) {
    if (contact.peer->link) continue;
    engine_.peers.connect(*contact.peer);
    awaited_ = &contact;
  }
  if (awaited_) return false;

  constexpr unsigned kPatience = 256;  // about a microsecond of looking at shared memory
  patience_ = engine_.job.crowded ? 1 : kPatience;
  for (Contact& contact : contacts_) {
    const LinkTraits& traits = contact.peer->transport->traits();
    if (!traits.maps) patience_ = 1;
    depth_ = std::max(depth_, traits.depth);
    burst_ = std::max(burst_, traits.burst);
    must_settle_ |= !traits.maps;
    const auto pace = [&](Transfer& transfer) {
      const Stage& stage = *transfer.stage;
      transfer.link = contact.peer->link.get();
      transfer.credits = 2 * traits.depth;
      transfer.maps = traits.maps;
      transfer.direct = ((stage.blocks - 1) * stage.length + stage.last) * transfer.width >= traits.direct_from;
      bulk_ |= transfer.direct;
    };
    for (Inlet* inlet : contact.inlets) {
      pace(*inlet);
      inlet->parcels.resize(std::bit_ceil(std::min(inlet->credits, inlet->stage->blocks)));
      contact.must_clear |= inlet->direct && !traits.maps;
      // Where data goes both ways, a slot that has been read carries this rank's next message.
      Stage& stage = *inlet->stage;
      if (traits.maps && !contact.outlets.empty() && stage.sources.size() <= 2 &&
          stage.elements(0) * inlet->width >= kWorthHints)
        stage.hints |= (inlet == stage.sources[0].inlet ? kClaimFirst : kClaimSecond) & useful_hints();
    }
    for (Outlet* outlet : contact.outlets) {
      pace(*outlet);
      outlet->awaits_clear &= outlet->direct && !traits.maps;
      bulk_ |= traits.maps && contact.inlets.empty() && outlet->window_bytes() >= 2 * Filler::kWorthTiming;
    }
    bulk_ |= contact.must_clear;
  }
  bulk_ |= blocks_ > 1;
  depth_ = std::bit_ceil(std::min(depth_, blocks_));
  return linked_ = true;
}

void Run::note(Contact& contact, Kind kind, uint16_t transfer, std::span<const std::byte> payload) {
  noted_ = true;
  engine_.peers.note(*contact.peer, {stream_->id, signature_.shape, sequence_, signature_.call, transfer, 0, kind},
                     payload);
}

void Run::clear(Contact& contact, std::span<const Grant> grants) {
  note(contact, Kind::clear, 0, std::as_bytes(grants));
}

bool Run::expose(const Transfer& transfer, Window& window) {
  const Local& home = transfer.stage->home;
  Region* holder = transfer.direct ? region(home) : nullptr;
  if (!holder || !transfer.link->expose(
                     *holder, {bases_[static_cast<int>(home.buffer)] + home.offset, transfer.window_bytes()}, window))
    return false;
  return transfer.contact->exposed = true;
}

void Run::open_windows() {
  const uint64_t version = region_table_version.load(std::memory_order_acquire);
  for (size_t buffer = 0; buffer < pinned_.size(); ++buffer) {
    Pinned& pinned = pinned_[buffer];
    if (pinned.data != bases_[buffer] || pinned.table_version != version)
      pinned = {bases_[buffer], version, bytes_[buffer] ? find_region(bases_[buffer], bytes_[buffer]) : nullptr};
    if ((pinned.region = pinned.known.lock())) pinned.generation = pinned.region->generation();
  }
  for (Inlet& inlet : inlets_) inlet.credited = 0, inlet.offer = nullptr;
  for (Outlet& outlet : outlets_) outlet.credited = outlet.unannounced = 0, outlet.way = Outlet::Way::staged;
  offers_ = 0;

  for (Contact& contact : contacts_) {
    Peer& peer = *contact.peer;
    grants_.clear();
    for (Inlet* inlet : contact.inlets) {
      if (!inlet->stage->placeable || (grants_.size() + 1) * sizeof(Grant) > engine_.job.chunk) continue;
      const unsigned ticket = peer.next_ticket % kTickets;
      Grant grant{{}, inlet->header.transfer, ticket};
      if ((ticket < peer.tickets.size() && peer.tickets[ticket]) || !expose(*inlet, grant.window)) continue;
      peer.tickets.resize(kTickets);
      peer.tickets[inlet->ticket = static_cast<int>(ticket)] = inlet;
      ++peer.next_ticket;
      grants_.push_back(grant);
    }
    if (contact.must_clear || !grants_.empty()) clear(contact, grants_);

    for (Outlet* outlet : contact.outlets) {
      Window window{};
      if (!outlet->stage->offerable || !peer.transport->traits().maps || !expose(*outlet, window)) continue;
      outlet->way = Outlet::Way::offered;
      ++offers_;
      Header header = outlet->header;
      header.sequence = sequence_;
      header.kind = Kind::offer;
      engine_.peers.note(peer, header, as_payload(window));
      noted_ = true;
      engine_.counters.bytes_sent +=
          ((outlet->stage->blocks - 1) * outlet->stage->length + outlet->stage->last) * outlet->width;
    }
  }
  // The window keeps staged blocks few and warm. If the first step stages none, and there is no scratch, it can go.
  const bool all_offered = offers_ && !stages_[0].outlets.empty() && stages_[0].outlets[0].way == Outlet::Way::offered;
  window_ = all_offered && !scratch_bytes_ ? blocks_ : depth_;
}

void Run::close_windows() {
  for (Inlet& inlet : inlets_)
    if (inlet.ticket >= 0) inlet.contact->peer->tickets[std::exchange(inlet.ticket, -1)] = nullptr;
}

void Inlet::count_placed(uint32_t blocks) { arrived += std::min(blocks, stage->blocks - arrived); }

void Run::take_grants(Contact& contact, const Parcel& parcel) {
  for (size_t index = 0; index < parcel.bytes / sizeof(Grant); ++index) {
    const auto grant = read_record<Grant>(parcel, index);
    Outlet* outlet = grant.transfer < contact.outlets.size() ? contact.outlets[grant.transfer] : nullptr;
    // Where the two ends' counts differ, staged data will show it.
    if (!outlet || !bulk_ || grant.window.bytes != outlet->window_bytes() || grant.ticket >= kTickets) continue;
    if (outlet->way != Outlet::Way::staged) continue;
    outlet->ticket = grant.ticket;
    outlet->grant = grant.window;
    if (!contact.peer->transport->traits().maps) {
      if (outlet->stage->lendable && region(outlet->stage->home)) outlet->way = Outlet::Way::written;
      continue;
    }
    try {
      outlet->mapped = outlet->link->map(grant.window, outlet->mapping);
      outlet->way = Outlet::Way::mapped;
    } catch (const Error&) {  // out of address space: staging still works
    }
  }
}

bool Run::accept(Peer& peer, const Header& header, const Parcel& parcel) {
  if (state_ == State::draining || owner->failed()) return false;
  const auto contact =
      std::ranges::lower_bound(contacts_, peer.rank, {}, [](const Contact& one) { return one.peer->rank; });
  const auto differs = [&](Signature mine) {
    engine_.failures.mismatch(*stream_, sequence_, mine, peer.rank, {header.shape, header.call});
    return false;
  };
  if (contact == contacts_.end() || contact->peer != &peer) return differs(signature_);
  hear(*contact);
  ++moves_;

  if (header.kind == Kind::ask) clear(*contact, {});
  if (header.kind == Kind::clear) take_grants(*contact, parcel);
  if (header.kind == Kind::credit && header.transfer < contact->outlets.size() && parcel.bytes == sizeof(uint32_t)) {
    Outlet& outlet = *contact->outlets[header.transfer];
    const auto consumed = std::min(read_record<uint32_t>(parcel), outlet.stage->blocks);
    if (outlet.way == Outlet::Way::offered && consumed > outlet.credited && consumed == outlet.stage->blocks) --offers_;
    outlet.credited = std::max(outlet.credited, consumed);
  }
  if (header.kind != Kind::data && header.kind != Kind::offer) return false;

  if (header.transfer >= contact->inlets.size()) return differs(signature_);
  Inlet& inlet = *contact->inlets[header.transfer];
  const Stage& stage = *inlet.stage;
  const Signature expected{inlet.header.shape, inlet.header.call};
  if (header.shape != expected.shape || inlet.arrived >= stage.blocks || inlet.arrived != inlet.staged)
    return differs(expected);
  if (header.kind == Kind::offer) {
    if (parcel.bytes != sizeof(Window) || !bulk_ || inlet.arrived ||
        read_record<Window>(parcel).bytes != inlet.window_bytes())
      return differs(expected);
    try {
      inlet.offer = inlet.link->map(read_record<Window>(parcel), inlet.mapping);
      inlet.arrived = inlet.offer ? stage.blocks : 0;
    } catch (const Error& error) {
      engine_.failures.fail(*owner, error.status(), text(owner->describe_self(), ": ", error.what()));
    }
    return false;
  }
  const uint32_t consumed = std::min(stage.done, inlet.arrived);
  if (parcel.bytes != stage.elements(inlet.arrived) * inlet.width || inlet.arrived - consumed >= inlet.parcels.size())
    return differs(expected);
  inlet.parcel(inlet.arrived) = parcel;
  inlet.staged = ++inlet.arrived;
  return true;
}

// For a sender that may not go on until the peer has started. True once it has.
bool Run::await_word(Contact& contact) {
  engine_.inbox.drain(*contact.peer);
  if (!contact.heard && contact.flow->spent >= Flow::kBudget && !std::exchange(contact.asked, true))
    note(contact, Kind::ask, 0);
  return contact.heard;
}

void Run::announce(Outlet& outlet) {
  noted_ = true;
  engine_.peers.note(
      *outlet.contact->peer,
      {.sequence = std::exchange(outlet.unannounced, 0), .transfer = outlet.ticket, .kind = Kind::placed});
}

void Run::visit_parcels(const std::function<void(Parcel&)>& visit) {
  if (state_ != State::running) return;
  for (Inlet& inlet : inlets_)
    for (uint32_t block = inlet.stage->done; block < inlet.staged; ++block) visit(inlet.parcel(block));
}

void Run::stop() {
  visit_parcels([](Parcel& parcel) { parcel.release(); });
  close_windows();
  for (Contact& contact : contacts_) contact.mark = contact.peer->link ? contact.peer->link->issued() : 0;
  state_ = State::draining;
}

void Run::withdraw_buffers() {
  for (Pinned& pinned : pinned_)
    if (pinned.region && pinned.region->generation() == pinned.generation) pinned.region->withdraw();
}

}  // namespace tutti::core
