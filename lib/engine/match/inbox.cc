#include "lib/engine/match/inbox.h"

namespace tutti::core {

MatchContext* Inbox::find(uint64_t id) {
  if (last_ && last_->id == id) return last_;
  const auto found = contexts_.find(id);
  return found == contexts_.end() ? nullptr : last_ = &found->second;
}

MatchContext& Inbox::matching(uint64_t id) {
  return contexts_.try_emplace(id, id, groups_.roster().rank, memory_, counters_).first->second;
}

MatchContext& Inbox::open(MemberGroup& group) {
  if (has_ended(group.id)) fail(TUTTI_ERR_ARGUMENT, "this list of ranks has already been used with this label");
  MatchContext& opened = matching(group.id);
  opened.group = &group;
  return opened;
}

void Inbox::close(MatchContext& matching) noexcept {
  const uint64_t id = matching.id;
  last_ = nullptr;
  contexts_.erase(id);
  Row& row = ended_[id % ended_.size()];
  *(std::shift_right(row.begin(), row.end(), 1) - 1) = id;
}

bool Inbox::drain(Peer& peer) {
  bool any = false;
  for (Arrival arrival; peer.link->receive(arrival); any = true) dispatch(peer, arrival);
  return any;
}

void Inbox::dispatch(Peer& peer, const Arrival& arrival) noexcept {
  const Header header = *arrival.header;
  const Payload payload{arrival.payload, peer.link.get(), arrival.token, header.bytes};
  if (header.kind == MessageKind::put) {
    if (WindowIds::Holder* holder = peer.window_ids.holder(header.transfer)) holder->count_put(header.sequence);
    return payload.release();
  }
  if (header.kind == MessageKind::carried) {
    if (WindowIds::Holder* holder = peer.window_ids.holder(header.transfer))
      holder->place({payload.data, payload.bytes});
    return payload.release();
  }
  if (header.kind == MessageKind::refund) {
    peer.budget(header.transfer ? Traffic::messages : Traffic::collectives).restore(header.shape);
    return payload.release();
  }
  try {
    deliver(peer, header, payload);
  } catch (...) {
    MemberGroup* group = groups_.find(header.context_id);
    return group ? group->fail_on_exception() : groups_.break_down();
  }
  try {
    peer.relieve();
  } catch (...) {
    groups_.break_down();
  }
}

void Inbox::deliver(Peer& peer, const Header& header, const Payload& payload) {
  const bool of_message = header.kind == MessageKind::message || header.kind == MessageKind::announcement;
  MatchContext* known = find(header.context_id);
  try {
    if (!known && !has_ended(header.context_id)) known = &matching(header.context_id);
    if (!known && header.kind == MessageKind::data && Signature{header.shape, header.call}.sparse())
      peer.send_control(PartLedger::final_ack(header.context_id, 0));
    if (!known || (known->group && known->group->failed())) return MatchContext::drop(peer, header, payload);
    if (header.kind == MessageKind::final_ack)
      return known->parts.take_final_ack(peer.rank, header.sequence), payload.release();
    if (of_message) return deliver_message(*known, peer, header, payload), payload.release();
  } catch (...) {
    MatchContext::drop(peer, header, payload);
    throw;
  }
  known->deliver(peer, header, payload);
}

void Inbox::deliver_message(MatchContext& matching, Peer& peer, const Header& header, const Payload& payload) {
  Message message{.source = &peer,
                  .tag = static_cast<int>(header.sequence & INT32_MAX),
                  .signature = {header.shape, header.call},
                  .bytes = payload.bytes,
                  .data = payload.data,
                  .charged = header.charged != 0};
  if (header.kind == MessageKind::announcement) {
    if (payload.bytes != sizeof(Announcement)) fail(TUTTI_ERR_TRANSPORT, "a message arrived damaged");
    const auto body = payload.read<Announcement>();
    message = {&peer, message.tag, static_cast<uint32_t>(body.sequence), message.signature, body.bytes};
    message.follows = true;
    matching.hold({message.sequence, peer.rank});
  }
  matching.mailbox.deliver(message);
}

}  // namespace tutti::core
