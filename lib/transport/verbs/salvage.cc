// How a verbs link ends without loss. It keeps nothing for the purpose: a staged message lies in the sender's mirror of
// the ring until the receiver has retired it, and the caller's memory is lent until the peer's card has acknowledged
// it.
//
// A block that has been acknowledged may be gone from the sender, and still lie beyond the receiver's tally, as rails
// overtake each other. The receiver then has its notice, and takes it from its own memory.
#include "lib/transport/verbs/link.h"

namespace tutti::core {
namespace {

// Precedes each message that is repeated.
struct Repeat {
  Header header;
  uint32_t number;  // of its notice
  uint32_t gone;    // no payload follows
  uint32_t offset;  // of its record, in the first ring or the grown one
  uint32_t grown;
};

template <class Record>
void append(std::string& to, const Record& record) {
  to.append(reinterpret_cast<const char*>(&record), sizeof record);
}

void append(std::string& to, const std::byte* payload, size_t bytes) {
  to.append(reinterpret_cast<const char*>(payload), bytes);
}

[[noreturn]] void damaged() { fail(TUTTI_ERR_TRANSPORT, "the two ends disagree on what was sent"); }

}  // namespace

uint64_t VerbsLink::tally() { return flow().inflow.received(); }

std::string VerbsLink::missing(uint64_t tally) {
  const uint32_t sent = flow().outflow.last() + 1;
  if (sent - static_cast<uint32_t>(tally) > flow().outflow.unretired()) damaged();
  std::string all;
  for (auto number = static_cast<uint32_t>(tally); number != sent; ++number) {
    const std::byte* record = records_[number % kImmediates];
    if (record == kNoMessage) continue;
    const auto work =
        std::ranges::find_if(work_, [&](const Work& one) { return one.source && one.immediate == number; });
    Repeat repeat{{.kind = MessageKind::carried}, number, work == work_.end()};
    const std::byte* payload = repeat.gone ? nullptr : work->block.data();
    if (record) {
      std::memcpy(&repeat.header, record, sizeof(Header));
      const size_t offset = record - connection_.rings->outgoing();
      repeat.grown = offset >= connection_.rings->bytes();
      repeat.offset = repeat.grown ? record - connection_.grown_rings->outgoing() : offset;
      if (repeat.header.link_word != kPayloadElsewhere) payload = record + sizeof(Header), repeat.gone = false;
    } else if (!repeat.gone) {
      repeat.header.transfer = work->window_id;
      repeat.header.bytes = work->block.size();
    }
    append(all, repeat);
    if (!repeat.gone) append(all, payload, repeat.header.bytes);
  }
  return all;
}

std::string VerbsLink::complete(std::string_view missing) {
  poll();
  const Inflow& inflow = flow().inflow;
  std::string all;
  for (Repeat repeat{}; !missing.empty();) {
    if (missing.size() < sizeof repeat) damaged();
    missing.remove_prefix(missing.copy(reinterpret_cast<char*>(&repeat), sizeof repeat));
    const auto* payload = reinterpret_cast<const std::byte*>(missing.data());
    const size_t follows = repeat.gone ? 0 : repeat.header.bytes;
    if (follows > missing.size()) damaged();
    missing.remove_prefix(follows);
    if (repeat.number - inflow.received() >= kImmediates) continue;  // it has come since the tally

    if (repeat.gone) {
      const Immediate immediate = inflow.arrived(repeat.number);
      if (immediate.type() == Immediate::Type::none)
        fail(TUTTI_ERR_TRANSPORT, "the card lost data after it had acknowledged it; see dmesg");
      const Rings* rings = (repeat.grown ? connection_.grown_rings : connection_.rings).get();
      if (!rings || size_t{repeat.offset} + record_bytes(repeat.header.bytes) > rings->bytes()) damaged();
      payload = rings->incoming() + repeat.offset + sizeof(Header);
      if (immediate.type() == Immediate::Type::put)
        repeat.header = {.sequence = 1, .transfer = immediate.detail(), .kind = MessageKind::put};
    }
    append(all, repeat.header);
    append(all, payload, repeat.header.bytes);
    all.resize((all.size() + 7) / 8 * 8);
  }
  return all;
}

}  // namespace tutti::core
