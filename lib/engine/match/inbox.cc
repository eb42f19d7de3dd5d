#include "lib/engine/match/inbox.h"

namespace tutti::core {

Stream* Inbox::find(uint64_t id) {
  if (last_ && last_->id == id) return last_;
  const auto found = streams_.find(id);
  return found == streams_.end() ? nullptr : last_ = &found->second;
}

Stream& Inbox::stream(uint64_t id) {
  return streams_.try_emplace(id, id, groups_.roster().rank, memory_, counters_).first->second;
}

Stream& Inbox::open(Group& group) {
  if (has_ended(group.id)) fail(TUTTI_ERR_ARGUMENT, "this list of ranks has already been used with this label");
  Stream& opened = stream(group.id);
  opened.group = &group;
  return opened;
}

void Inbox::close(Stream& stream) noexcept {
  const uint64_t id = stream.id;
  last_ = nullptr;
  streams_.erase(id);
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
  if (header.kind == Kind::placed) {
    if (Tickets::Holder* holder = peer.tickets.holder(header.transfer)) holder->count_placed(header.sequence);
    return payload.release();
  }
  if (header.kind == Kind::carried) {
    if (Tickets::Holder* holder = peer.tickets.holder(header.transfer)) holder->place({payload.data, payload.bytes});
    return payload.release();
  }
  if (header.kind == Kind::refund) {
    peer.budget(header.transfer ? Traffic::messages : Traffic::collectives).restore(header.shape);
    return payload.release();
  }
  try {
    deliver(peer, header, payload);
  } catch (...) {
    Group* group = groups_.find(header.stream);
    return group ? group->fail_on_exception() : groups_.break_down();
  }
  try {
    peer.relieve();
  } catch (...) {
    groups_.break_down();
  }
}

void Inbox::deliver(Peer& peer, const Header& header, const Payload& payload) {
  const bool of_message = header.kind == Kind::message || header.kind == Kind::announcement;
  Stream* known = find(header.stream);
  try {
    if (!known && !has_ended(header.stream)) known = &stream(header.stream);
    if (!known && header.kind == Kind::data && Signature{header.shape, header.call}.sparse())
      peer.note(PartLedger::final_ack(header.stream, 0));
    if (!known || (known->group && known->group->failed())) return Stream::drop(peer, header, payload);
    if (header.kind == Kind::final_ack)
      return known->parts.take_final_ack(peer.rank, header.sequence), payload.release();
    if (of_message) return deliver_message(*known, peer, header, payload), payload.release();
  } catch (...) {
    Stream::drop(peer, header, payload);
    throw;
  }
  known->deliver(peer, header, payload);
}

void Inbox::deliver_message(Stream& stream, Peer& peer, const Header& header, const Payload& payload) {
  Message message{.source = &peer,
                  .tag = static_cast<int>(header.sequence & INT32_MAX),
                  .signature = {header.shape, header.call},
                  .bytes = payload.bytes,
                  .data = payload.data,
                  .charged = header.charged != 0};
  if (header.kind == Kind::announcement) {
    if (payload.bytes != sizeof(Announcement)) fail(TUTTI_ERR_TRANSPORT, "a message arrived damaged");
    const auto body = payload.read<Announcement>();
    message = {&peer, message.tag, static_cast<uint32_t>(body.sequence), message.signature, body.bytes};
    message.follows = true;
    stream.hold({message.sequence, peer.rank});
  }
  stream.mailbox.deliver(message);
}

}  // namespace tutti::core
