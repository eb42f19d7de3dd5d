#include "collectives/packer.h"

namespace tutti::plan {
namespace {

Parts run_at(Place place, size_t count) { return {place.first, static_cast<int>(count)}; }

}  // namespace

Place Packer::place_of(Item item) const {
  const auto found = places_.find(key(item));
  return found != places_.end() ? found->second : at(input, item.reader < 0 ? item.writer : item.reader);
}

Place Packer::destination(Item item) const {
  return at(output, plan_.call().kind == Collective::scatter ? item.reader : item.writer);
}

// The parts of a v form may lie anywhere in the caller's buffers.
template <class Where>
bool Packer::in_one_piece(std::span<const Item> items, Where where) const {
  const Place first = where(items[0]);
  if (items.size() > 1 && first.buffer != Buffer::scratch && plan_.call().varied) return false;
  for (int index = 1; index < std::ssize(items); ++index)
    if (where(items[index]) != at(first, first.first + index)) return false;
  return true;
}

template <class Visit>
void Packer::for_messages(std::span<const Item> items, int peer, Visit visit) const {
  const Chunks chunks = cluster_.chunks;
  const size_t most = (cluster_.near(rank_, peer) ? chunks.local : chunks.remote) / plan_.call().width();
  while (!items.empty()) {
    size_t count = 1;
    for (size_t total = elements_(items[0]); count < items.size() && (total += elements_(items[count])) <= most;)
      ++count;
    visit(items.first(count));
    items = items.subspan(count);
  }
}

// `sink` gives the place for the item at an index.
template <class Sink>
void Packer::move(std::span<const Item> items, Sink sink) {
  const auto here = [&](Item item) { return place_of(item); };
  const bool varied = plan_.call().varied;
  for (size_t first = 0, end = 1; first < items.size(); first = end++) {
    const Place source = here(items[first]), target = sink(first);
    while (end < items.size() && in_one_piece(items.subspan(end - 1, 2), here) &&
           (target.buffer == Buffer::scratch || !varied) && sink(end).first == sink(end - 1).first + 1)
      ++end;
    plan_.copy(run_at(source, end - first), source, target);
    for (size_t index = first; index < end; ++index) places_.insert_or_assign(key(items[index]), sink(index));
  }
}

Place Packer::add_slots(std::span<const Item> items) {
  int last = 0;
  for (const Item item : items) last = plan_.add_slot(elements_(item));
  return at({Buffer::scratch}, last + 1 - static_cast<int>(items.size()));
}

void Packer::send(const Items& items, std::span<const int> peers) {
  if (peers.empty()) return;
  for_messages(items, peers[0], [&](std::span<const Item> message) {
    if (!in_one_piece(message, [&](Item item) { return place_of(item); })) {
      const Place slots = add_slots(message);
      move(message, [&](size_t index) { return at(slots, slots.first + static_cast<int>(index)); });
    }
    const Place place = place_of(message[0]);
    for (const int peer : peers) plan_.send(run_at(place, message.size()), place, peer);
  });
}

void Packer::receive(const Items& items, int peer) {
  using enum Collective;
  const Call& call = plan_.call();
  // In place, an alltoall's output holds input until the end.
  const auto wanted = [&](Item item) {
    return call.kind == allgather || (item.reader == rank_ && !(call.kind == alltoall && call.in_place)) ||
           (call.kind == gather && rank_ == call.root);
  };
  for_messages(items, peer, [&](std::span<const Item> message) {
    const bool direct =
        std::ranges::all_of(message, wanted) && in_one_piece(message, [&](Item item) { return destination(item); });
    const Place place = direct ? destination(message[0]) : add_slots(message);
    plan_.receive(run_at(place, message.size()), peer, place);
    for (int index = place.first; const Item item : message) places_.insert_or_assign(key(item), at(place, index++));
  });
}

void Packer::deliver(const Items& items) {
  move(items, [&](size_t index) { return destination(items[index]); });
}

}  // namespace tutti::plan
