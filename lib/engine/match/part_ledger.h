// An alltoallv sends nothing for an empty part, so a rank that wrongly takes a part for empty ends its call unaware.
// It finds out when the part arrives, unless it has destroyed the communicator by then. So as it does that, it tells
// each peer the last call in which it received from it, and the sender finds out instead.
#pragma once

#include <optional>
#include <unordered_map>

#include "lib/wire/header.h"

namespace tutti::core {

// Calls go by their numbers, with 0 for none. Peers are ranks of the job.
class PartLedger {
 public:
  static Header final_ack(uint64_t context_id, uint32_t call) {
    return {.context_id = context_id, .sequence = call, .kind = MessageKind::final_ack};
  }

  template <class PeerCalls>
  void record(uint32_t call, const PeerCalls& peer_calls) {
    used_ = true;
    for (const auto& peer_call : peer_calls) {
      Entry& entry = by_peer_[peer_call.rank];
      if (!peer_call.sends.empty()) entry.sent = call;
      if (!peer_call.receives.empty()) entry.received = call;
    }
  }
  void take_final_ack(int peer, uint32_t call) { by_peer_[peer].acknowledged = call; }

  bool used() const { return used_; }
  bool has_final_ack(int peer) const { return of(peer).acknowledged.has_value(); }
  uint32_t last_received(int peer) const { return of(peer).received; }

  struct Part {
    int peer;
    uint32_t call;
  };
  // One that this rank has sent, and that is known not to have been received.
  std::optional<Part> dropped() const {
    for (const auto& [peer, entry] : by_peer_)
      if (entry.acknowledged.value_or(entry.sent) != entry.sent) return Part{peer, entry.sent};
    return {};
  }

 private:
  struct Entry {
    uint32_t sent = 0, received = 0;
    std::optional<uint32_t> acknowledged;
  };
  Entry of(int peer) const {
    const auto found = by_peer_.find(peer);
    return found == by_peer_.end() ? Entry{} : found->second;
  }

  std::unordered_map<int, Entry> by_peer_;
  bool used_ = false;
};

}  // namespace tutti::core
