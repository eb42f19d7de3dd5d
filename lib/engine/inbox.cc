#include "lib/engine/inbox.h"

#include "lib/engine/engine.h"

namespace tutti::core {

Run* Stream::find(uint32_t sequence) const {
  for (Run* run : running)
    if (run->sequence() == sequence) return run;
  return nullptr;
}

Inbox::~Inbox() {
  for (auto& entry : streams_) discard_strays(entry.second);
}

Stream& Inbox::stream(uint64_t id) {
  Stream& stream = streams_[id];
  stream.id = id;
  return stream;
}

Stream* Inbox::find(uint64_t id) {
  const auto found = streams_.find(id);
  return found == streams_.end() ? nullptr : &found->second;
}

void Inbox::discard_strays(Stream& stream) {
  for (; stream.has_strays(); ++stream.first_stray) stream.strays[stream.first_stray].parcel.release();
}

void Inbox::forget(Stream& stream) {
  discard_strays(stream);
  forgotten_[forgettings_++ % forgotten_.size()] = stream.id;
  streams_.erase(uint64_t{stream.id});
}

bool Inbox::drain(Peer& peer) {
  bool any = false;
  for (Arrival arrival; peer.link->receive(arrival); any = true) dispatch(peer, arrival);
  return any;
}

void Inbox::dispatch(Peer& peer, const Arrival& arrival) {
  const Header header = *arrival.header;
  const Parcel parcel{arrival.payload, peer.link.get(), arrival.token, header.bytes};
  if (header.kind == Kind::placed) {
    Inlet* inlet = header.transfer < peer.tickets.size() ? peer.tickets[header.transfer] : nullptr;
    if (inlet) inlet->count_placed(header.sequence);
    return parcel.release();
  }
  // A message can outlast its communicator, and must not bring its stream back.
  Stream* known = find(header.stream);
  if (!known && header.kind != Kind::credit && !std::ranges::count(forgotten_, header.stream))
    known = &stream(header.stream);
  if (!known || (known->communicator && known->communicator->failed())) return parcel.release();
  // A call that is still waiting for links is not ready for its messages either.
  const Run* run = known->find(header.sequence);
  if (run ? run->state() != Run::State::linking : known->started(header.sequence))
    return deliver(*known, peer, header, parcel);

  auto& strays = known->strays;
  if (known->first_stray * 2 >= strays.size())
    strays.erase(strays.begin(), strays.begin() + std::exchange(known->first_stray, 0));
  auto place = strays.end();
  while (place != strays.begin() + known->first_stray &&
         static_cast<int32_t>((place - 1)->header.sequence - header.sequence) > 0)
    --place;
  strays.insert(place, {header, &peer, parcel});
}

void Inbox::claim(Run& run) {
  Stream& stream = run.stream();
  for (size_t index = stream.first_stray; index < stream.strays.size(); ++index) {
    const Stream::Stray stray = stream.strays[index];
    if (static_cast<int32_t>(stray.header.sequence - run.sequence()) > 0) break;
    if (stray.header.sequence != run.sequence()) continue;
    const auto first = stream.strays.begin() + stream.first_stray++, here = stream.strays.begin() + index;
    std::move_backward(first, here, here + 1);
    deliver(stream, *stray.peer, stray.header, stray.parcel);
  }
}

void Inbox::deliver(Stream& stream, Peer& peer, const Header& header, Parcel parcel) {
  const Signature theirs{header.shape, header.call};
  Run* run = stream.find(header.sequence);
  const Signature* mine = run ? &run->signature() : stream.recall(header.sequence);
  if (!stream.communicator) return parcel.release();
  if (mine && *mine != theirs.without_own_count()) {
    engine_.failures.mismatch(stream, header.sequence, *mine, peer.rank, theirs);
  } else if (run) {
    if (run->accept(peer, header, parcel)) return;
  } else if (header.kind == Kind::data || header.kind == Kind::offer) {
    engine_.failures.mismatch(stream, header.sequence, mine ? std::optional(*mine) : std::nullopt, peer.rank, theirs);
  }
  parcel.release();
}

void Inbox::spill(Peer& peer) {
  const auto copy_out = [&](Parcel& parcel) {
    if (parcel.lender != peer.link.get()) return;
    auto* copy = new std::byte[parcel.bytes];
    std::copy_n(parcel.data, parcel.bytes, copy);
    engine_.counters.bytes_copied += parcel.bytes;
    std::exchange(parcel, {copy, nullptr, 0, parcel.bytes}).release();
  };
  for (auto& [id, stream] : streams_) {
    for (size_t index = stream.first_stray; index < stream.strays.size(); ++index)
      copy_out(stream.strays[index].parcel);
    for (Run* run : stream.running) run->visit_parcels(copy_out);
  }
}

}  // namespace tutti::core
