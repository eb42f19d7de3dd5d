#include "lib/engine/transfer/session.h"

namespace tutti::core {

// Transfers point into these lists, so each is sized first.
Session::Session(const Transfers& plan, const Network& network)
    : call_(*this, network.inbox, network.counters, plan.signature), plan_(plan), peers_(network.peers) {
  contacts_.reserve(plan.contacts.size());
  for (const Transfers::With& with : plan.contacts)
    contacts_.emplace_back(call_, peers_[with.rank], with, plan.traffic);

  size_t slots = 0;
  for (const Transfer& transfer : plan.receives) slots += StagedReceive::slots(transfer);
  slots_.resize(slots);
  receives_.reserve(plan.receives.size());
  for (std::span left(slots_); const Transfer& transfer : plan.receives) {
    receives_.emplace_back(transfer, contacts_[transfer.contact], left.first(StagedReceive::slots(transfer)));
    left = left.subspan(StagedReceive::slots(transfer));
  }

  sends_.reserve(plan.sends.size());
  for (const Transfer& transfer : plan.sends)
    sends_.emplace_back(transfer, contacts_[transfer.contact],
                        transfer.reply_to < 0 ? nullptr : &receives_[transfer.reply_to]);
}

bool Session::link_up() {
  for (const Contact& contact : contacts_) peers_.connect(contact.peer);
  linked_ = std::ranges::all_of(contacts_, [](const Contact& contact) { return contact.peer.link != nullptr; });
  if (linked_) {
    for (Send& send : sends_) send.end_.contact.peer.follow(send.end_.link);
    for (Receive& receive : receives_) receive.end_.contact.peer.follow(receive.end_.link);
    return true;
  }
  call_.known = true;
  call_.stream->hold(call_.id);
  for (Contact& contact : contacts_) {
    if (!contact.peer.link) contact.await_room();
    queued_ |= contact.park();
  }
  return false;
}

void Session::open_windows(std::span<std::byte> in, std::span<std::byte> out) {
  call_.buffers[0].take(in.data(), in.size());
  call_.buffers[1].take(out.data(), out.size());
  const bool attaches = !plan_.tries_attaching || trials_.begin();
  std::vector<Grant>& grants = call_.grants;
  for (Contact& contact : contacts_) {
    grants.clear();
    for (const uint32_t index : contact.plan.receives) {
      if ((grants.size() + 1) * sizeof(Grant) + sizeof(Window) > plan_.max_payload) break;
      if (const auto grant = receives_[index].open()) grants.push_back(*grant);
    }
    const uint32_t offers = call_.offers;
    for (const uint32_t index : contact.plan.sends) sends_[index].open(attaches);
    if (call_.offers == offers && (contact.plan.must_clear || !grants.empty()))
      contact.note(Kind::clear_to_send, 0, std::as_bytes(std::span(grants)));
  }
}

void Session::take_grants(const Contact& contact, const Header& header, const Payload& payload) {
  if (header.call != call_.signature.call) return;  // a v form cuts its blocks in another way
  for (size_t index = 0; plan_.bulk && index < payload.bytes / sizeof(Grant); ++index)
    if (const auto grant = payload.read<Grant>(index); grant.transfer < contact.plan.sends.size())
      sends_[contact.plan.sends[grant.transfer]].take_grant(grant);
}

void Session::take_credit(Contact& contact, const Header& header, const Credit& credit) {
  if (header.transfer < contact.plan.sends.size())
    sends_[contact.plan.sends[header.transfer]].take_credit(credit.consumed, header.kind == Kind::refusal);
  if (Tickets::Holder* holder = credit.placed.blocks ? contact.peer.tickets.holder(credit.placed.ticket) : nullptr)
    holder->count_placed(credit.placed.blocks);
}

bool Session::differs(const Peer& peer, const Header& header, const Signature& mine) const {
  call_.stream->mismatch(call_.id, &mine, peer.rank, {header.shape, header.call});
  return false;
}

bool Session::accept(Peer& peer, const Header& header, const Payload& payload) {
  const auto contact =
      std::ranges::lower_bound(contacts_, peer.rank, {}, [](const auto& one) { return one.peer.rank; });
  if (contact == contacts_.end() || &contact->peer != &peer) return differs(peer, header, call_.signature);
  const std::vector<uint32_t>& receives = contact->plan.receives;
  contact->hear();
  call_.wake();

  switch (header.kind) {
    case Kind::request_to_send:
      if (!contact->plan.must_clear) contact->note(Kind::clear_to_send, 0);
      return false;
    case Kind::clear_to_send: return take_grants(*contact, header, payload), false;
    case Kind::credit:
    case Kind::refusal:
      if (payload.bytes == sizeof(Credit)) take_credit(*contact, header, payload.read<Credit>());
      return false;
    case Kind::no_more:
      if (receives.empty() || call_.awaited != &*contact || delivering_) return false;
      if (const ReceiveEnd& end = receives_[receives[0]].end_; end.arrived == 0)
        differs(peer, header, {end.header.shape, call_.signature.call});
      return false;
    case Kind::attachment:
    case Kind::offer: take_grants(*contact, header, payload); break;
    case Kind::data:
    case Kind::fragment: break;
    default: return false;
  }
  if (header.transfer >= receives.size()) return differs(peer, header, call_.signature);
  Receive& receive = receives_[receives[header.transfer]];
  const Signature expected{receive.end_.header.shape, call_.signature.call};
  if (Signature{header.shape, header.call} != expected)
    return call_.stream->accepts_short_parts && receive.take_short(header, payload) ? false
                                                                                    : differs(peer, header, expected);
  const auto take = header.kind == Kind::data         ? &Receive::take_data
                    : header.kind == Kind::offer      ? &Receive::take_offer
                    : header.kind == Kind::attachment ? &Receive::take_attachment
                                                      : &Receive::take_fragment;
  if (!(receive.*take)(payload)) return differs(peer, header, expected);
  return header.kind == Kind::data;
}

void Session::flush(bool moved) {
  if (!moved && std::exchange(call_.unannounced, false))
    for (Send& send : sends_) send.pause();
  const auto started = [](const Contact& contact) { return contact.heard() || contact.plan.receives.empty(); };
  if (trials_.awaits_peers() && std::ranges::all_of(contacts_, started)) trials_.hear_peers(Clock::now());
  if (!plan_.must_settle) return;
  for (Contact& contact : contacts_) {
    Link& link = *contact.peer.link;
    if (link.issued() != link.settled()) link.flush();
  }
}

void Session::park(bool moved) {
  call_.moves += moved;
  call_.enlist();
  if (std::exchange(call_.changed, false) || queued_) {
    queued_ = false;
    for (Contact& contact : contacts_) {
      queued_ |= contact.park();
      if (contact.peer.link->issued() != contact.peer.link->settled()) contact.peer.mark_busy();
    }
    for (Receive& receive : receives_) receive.park();
  }
  if (plan_.spills_early && plan_.bulk)
    for (Contact& contact : contacts_) contact.make_room(moved);
}

bool Session::await_delivery() {
  call_.noted = delivering_ = true;
  for (Contact& contact : contacts_) {
    const auto unread = [&] {
      return call_.offers && !std::ranges::all_of(contact.plan.sends, [&](auto at) { return sends_[at].finished(); });
    };
    if (unread() && (call_.drain(contact.peer), unread())) return contact.await();
    if (!contact.delivery.done(contact.peer, call_.task)) return contact.await();
  }
  return true;
}

void Session::check_buffers() const {
  for (const Buffer& buffer : call_.buffers)
    if (buffer.withdrawn())
      fail(TUTTI_ERR_PEER, "its buffer on ", call_.stream->group->describe_self(),
           " was taken from a stopped rank's reach when another call failed");
}

void Session::stop() noexcept {
  for (Receive& receive : receives_) receive.close();
  for (Contact& contact : contacts_) contact.stop();
}

void Session::withdraw_buffers() {
  for (Buffer& buffer : call_.buffers) buffer.withdraw();
}

void Session::close_in_full() noexcept {
  if (trials_.timing()) trials_.end(Clock::now());
  for (Receive& receive : receives_) receive.close();
  for (Contact& contact : contacts_) contact.close();
  for (Buffer& buffer : call_.buffers) buffer.let_go();
  if (call_.known || !call_.id.collective()) call_.stream->remove(call_.id);
  call_.known = call_.enlisted = call_.noted = call_.unannounced = queued_ = delivering_ = false;
  call_.offers = 0;
  call_.task = nullptr;
  call_.awaited = nullptr;
}

}  // namespace tutti::core
