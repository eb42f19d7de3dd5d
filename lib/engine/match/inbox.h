// Sorts what comes off the links by communicator.
#pragma once

#include "lib/engine/match/match_context.h"
#include "lib/engine/peers/peers.h"

namespace tutti::core {

class Inbox final : public Reader {
 public:
  Inbox(Groups& groups, Recycler& memory, Counters& counters) : groups_(groups), memory_(memory), counters_(counters) {}

  // With whatever peers have sent ahead.
  MatchContext& open(MemberGroup& group);
  void close(MatchContext& matching) noexcept;
  MatchContext* find(uint64_t id);
  // Before the links end.
  void clear() noexcept { contexts_.clear(), last_ = nullptr; }

  // An arrival that cannot be kept fails its communicator.
  void dispatch(Peer& peer, const Arrival& arrival) noexcept;
  bool drain(Peer& peer) override;

 private:
  MatchContext& matching(uint64_t id);
  bool has_ended(uint64_t id) const { return std::ranges::count(ended_[id % ended_.size()], id) != 0; }
  void deliver(Peer& peer, const Header& header, const Payload& payload);
  static void deliver_message(MatchContext& matching, Peer& peer, const Header& header, const Payload& payload);

  Groups& groups_;
  Recycler& memory_;
  Counters& counters_;
  std::unordered_map<uint64_t, MatchContext> contexts_;
  MatchContext* last_ = nullptr;

  // An arrival can outlast its communicator, and must not be kept for it. The latest ids that have ended are here, in
  // rows by their value. An arrival that outlasts thousands of later communicators is kept, within its sender's budget.
  using Row = std::array<uint64_t, 8>;
  std::array<Row, 512> ended_{};
};

}  // namespace tutti::core
