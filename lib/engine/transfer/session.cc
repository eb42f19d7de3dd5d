#include "lib/engine/transfer/session.h"

namespace tutti::core {

// Transfers point into these lists, so each is sized first.
Session::Session(const Transfers& plan, const Network& network)
    : call_(*this, network.inbox, network.counters, plan.signature), plan_(plan), peers_(network.peers) {
  peer_calls_.reserve(plan.peer_calls.size());
  for (const Transfers::WithPeer& with : plan.peer_calls)
    peer_calls_.emplace_back(call_, peers_[with.rank], with, plan.traffic);

  size_t slots = 0;
  for (const Transfer& transfer : plan.receives) slots += EagerReceive::slots(transfer);
  slots_.resize(slots);
  receives_.reserve(plan.receives.size());
  for (std::span left(slots_); const Transfer& transfer : plan.receives) {
    receives_.emplace_back(transfer, peer_calls_[transfer.peer_call], left.first(EagerReceive::slots(transfer)));
    left = left.subspan(EagerReceive::slots(transfer));
  }

  sends_.reserve(plan.sends.size());
  for (const Transfer& transfer : plan.sends)
    sends_.emplace_back(transfer, peer_calls_[transfer.peer_call],
                        transfer.reply_to < 0 ? nullptr : &receives_[transfer.reply_to]);
}

bool Session::link_up() {
  for (const PeerCallState& peer_call : peer_calls_) peers_.connect(peer_call.peer);
  linked_ =
      std::ranges::all_of(peer_calls_, [](const PeerCallState& peer_call) { return peer_call.peer.link != nullptr; });
  if (linked_) {
    for (Send& send : sends_) send.end_.peer_call.peer.follow(send.end_.link);
    for (Receive& receive : receives_) receive.end_.peer_call.peer.follow(receive.end_.link);
    return true;
  }
  call_.hold();
  for (PeerCallState& peer_call : peer_calls_) {
    if (!peer_call.peer.link) peer_call.await_room();
    queued_ |= peer_call.park();
  }
  return false;
}

std::function<void()> Session::pinning(std::span<std::byte> in, std::span<std::byte> out) {
  const auto card =
      std::ranges::find_if(peer_calls_, [](const PeerCallState& one) { return one.peer.link->windows(); });
  // In place, the input mostly lies in the output.
  for (const int which : {1, 0}) {
    if (!plan_.pins[which] || card == peer_calls_.end()) continue;
    PutWindows& windows = *card->peer.link->windows();
    UserBuffer& buffer = call_.buffers[which];
    const Extent memory = which ? out : in;
    buffer.take(memory.data(), memory.size());
    const bool again = which == 0 && plan_.pins[1] && in.data() >= out.data() && in.data() < end_of(out);
    const OrdinaryAccess access = windows.ordinary_access();
    if (!buffer.region() && plan_.dense[which] && buffer.look_in_cache(access, !again))
      return [&buffer, access] { buffer.add_to_cache(access); };
    if (!buffer.region()) continue;
    if (auto work = windows.pinning(*buffer.region())) return work;
    if (!buffer.needs_prefetch()) continue;
    const bool written = which == 1 && std::ranges::any_of(plan_.receives, &Transfer::placeable);
    return [&buffer, work = windows.prefetching(*buffer.region(), memory, written)] { buffer.note_prefetch(work()); };
  }
  return {};
}

void Session::open_windows(std::span<std::byte> in, std::span<std::byte> out) {
  call_.buffers[0].take(in.data(), in.size());
  call_.buffers[1].take(out.data(), out.size());
  const bool attaches = !plan_.tries_attaching || trials_.begin();
  std::vector<Grant>& grants = call_.grants;
  for (PeerCallState& peer_call : peer_calls_) {
    grants.clear();
    for (const uint32_t index : peer_call.plan.receives) {
      if ((grants.size() + 1) * sizeof(Grant) + sizeof(Window) > plan_.max_payload) break;
      if (const auto grant = receives_[index].open()) grants.push_back(*grant);
    }
    const uint32_t offers = call_.offers;
    for (const uint32_t index : peer_call.plan.sends) sends_[index].open(attaches);
    if (call_.offers == offers && (peer_call.plan.must_clear || !grants.empty()))
      peer_call.send_control(MessageKind::clear_to_send, 0, std::as_bytes(std::span(grants)));
  }
}

void Session::take_grants(const PeerCallState& peer_call, const Header& header, const Payload& payload) {
  if (header.call != call_.signature.call) return;  // a v form cuts its blocks in another way
  for (size_t index = 0; plan_.bulk && index < payload.bytes / sizeof(Grant); ++index)
    if (const auto grant = payload.read<Grant>(index); grant.transfer < peer_call.plan.sends.size())
      sends_[peer_call.plan.sends[grant.transfer]].take_grant(grant);
}

void Session::take_credit(PeerCallState& peer_call, const Header& header, const Credit& credit) {
  if (header.transfer < peer_call.plan.sends.size())
    sends_[peer_call.plan.sends[header.transfer]].take_credit(credit.consumed, header.kind == MessageKind::refusal);
  if (WindowIds::Holder* holder = credit.put.blocks ? peer_call.peer.window_ids.holder(credit.put.window_id) : nullptr)
    holder->count_put(credit.put.blocks);
}

bool Session::differs(const Peer& peer, const Header& header, const Signature& mine) const {
  call_.matching->mismatch(call_.id, &mine, peer.rank, {header.shape, header.call});
  return false;
}

PeerCallState* Session::find(const Peer& peer) {
  const auto found =
      std::ranges::lower_bound(peer_calls_, peer.rank, {}, [](const auto& one) { return one.peer.rank; });
  return found != peer_calls_.end() && &found->peer == &peer ? &*found : nullptr;
}

bool Session::accept(Peer& peer, const Header& header, const Payload& payload) {
  PeerCallState* const peer_call = find(peer);
  if (!peer_call) return differs(peer, header, call_.signature);
  const std::vector<uint32_t>& receives = peer_call->plan.receives;
  peer_call->hear();
  call_.wake();

  switch (header.kind) {
    case MessageKind::request_to_send:
      if (!peer_call->plan.must_clear) peer_call->send_control(MessageKind::clear_to_send, 0);
      return false;
    case MessageKind::clear_to_send: return take_grants(*peer_call, header, payload), false;
    case MessageKind::credit:
    case MessageKind::refusal:
      if (payload.bytes == sizeof(Credit)) take_credit(*peer_call, header, payload.read<Credit>());
      return false;
    case MessageKind::no_more:
      if (receives.empty() || call_.awaited != peer_call || delivering_) return false;
      if (const ReceiveEnd& end = receives_[receives[0]].end_; end.arrived == 0)
        differs(peer, header, {end.header.shape, call_.signature.call});
      return false;
    case MessageKind::attachment:
    case MessageKind::offer: take_grants(*peer_call, header, payload); break;
    case MessageKind::data:
    case MessageKind::fragment: break;
    default: return false;
  }
  if (header.transfer >= receives.size()) return differs(peer, header, call_.signature);
  Receive& receive = receives_[receives[header.transfer]];
  const Signature expected{receive.end_.header.shape, call_.signature.call};
  if (Signature{header.shape, header.call} != expected)
    return call_.matching->accepts_short_parts && receive.take_short(header, payload) ? false
                                                                                      : differs(peer, header, expected);
  const auto take = header.kind == MessageKind::data         ? &Receive::take_data
                    : header.kind == MessageKind::offer      ? &Receive::take_offer
                    : header.kind == MessageKind::attachment ? &Receive::take_attachment
                                                             : &Receive::take_fragment;
  if (!(receive.*take)(payload)) return differs(peer, header, expected);
  return header.kind == MessageKind::data;
}

void Session::flush(bool moved) {
  if (!moved && std::exchange(call_.unannounced, false))
    for (Send& send : sends_) send.pause();
  const auto started = [](const PeerCallState& peer_call) {
    return peer_call.heard() || peer_call.plan.receives.empty();
  };
  if (trials_.awaits_peers() && std::ranges::all_of(peer_calls_, started)) trials_.hear_peers(Clock::now());
  if (!plan_.must_settle) return;
  for (PeerCallState& peer_call : peer_calls_) {
    Link& link = *peer_call.peer.link;
    if (link.issued() != link.settled()) link.flush();
  }
}

void Session::park(bool moved) {
  call_.moves += moved;
  call_.enlist();
  if (std::exchange(call_.changed, false) || queued_) {
    queued_ = false;
    for (PeerCallState& peer_call : peer_calls_) {
      queued_ |= peer_call.park();
      if (peer_call.peer.link->issued() != peer_call.peer.link->settled()) peer_call.peer.mark_busy();
    }
    for (Receive& receive : receives_) receive.park();
  }
  if (plan_.copies_out_early && plan_.bulk)
    for (PeerCallState& peer_call : peer_calls_) peer_call.make_room(moved);
}

bool Session::await_delivery() {
  call_.sent_control = delivering_ = true;
  for (PeerCallState& peer_call : peer_calls_) {
    const auto unread = [&] {
      return call_.offers && !std::ranges::all_of(peer_call.plan.sends, [&](auto at) { return sends_[at].finished(); });
    };
    if (unread() && (call_.drain(peer_call.peer), unread())) return peer_call.await();
    if (!peer_call.delivery.done(peer_call.peer, call_.task)) return peer_call.await();
  }
  return true;
}

void Session::check_buffers() const {
  for (const UserBuffer& buffer : call_.buffers)
    if (buffer.withdrawn())
      fail(TUTTI_ERR_PEER, "its buffer on ", call_.matching->group->describe_self(),
           " was taken from a stopped rank's reach when another call failed");
}

void Session::stop() noexcept {
  for (Receive& receive : receives_) receive.close();
  for (PeerCallState& peer_call : peer_calls_) peer_call.stop();
}

void Session::withdraw_buffers() {
  for (UserBuffer& buffer : call_.buffers) buffer.withdraw();
}

void Session::close_in_full() noexcept {
  if (trials_.timing()) trials_.end(Clock::now());
  for (Receive& receive : receives_) receive.close();
  for (PeerCallState& peer_call : peer_calls_) peer_call.close();
  for (UserBuffer& buffer : call_.buffers) buffer.let_go();
  if (registered() || !call_.id.collective()) call_.matching->remove(call_.id);
  call_.registration = CallState::Registration::none;
  call_.sent_control = call_.unannounced = queued_ = delivering_ = false;
  call_.offers = 0;
  call_.task = nullptr;
  call_.awaited = nullptr;
}

}  // namespace tutti::core
