// One communicator's traffic. It hands each arrival to the call that it is for, after checking that both ends made the
// same call, and keeps those that have come before their call.
#pragma once

#include "lib/engine/match/mailbox.h"
#include "lib/engine/match/part_ledger.h"
#include "lib/engine/peers/group.h"

namespace tutti::core {

// Ranks number their collectives alike. The body of a message is numbered by its sender.
struct CallId {
  static constexpr int kEveryone = -1;
  uint32_t sequence = 0;
  int sender = kEveryone;  // in the job

  bool collective() const { return sender == kEveryone; }
  uint64_t key() const { return key_of(sender, sequence); }
};

// A call that has started.
class Recipient {
 public:
  virtual const Signature& signature() const = 0;
  // True if it keeps the payload, which it does not if it throws.
  virtual bool accept(Peer& peer, const Header& header, const Payload& payload) = 0;

 protected:
  ~Recipient() = default;
};

class MatchContext {
 public:
  // Just below the wrap, so that every job crosses it in its first moments and not after hours.
  static constexpr uint32_t kFirstSequence = UINT32_MAX - 15;
  static uint32_t call_number(uint32_t sequence) { return sequence - kFirstSequence + 1; }

  MatchContext(uint64_t id, int self, Recycler& memory, Counters& counters)
      : id(id), mailbox(self, memory, counters), self_(self), memory_(memory), counters_(counters), calls_(memory) {}
  MatchContext(const MatchContext&) = delete;
  MatchContext& operator=(const MatchContext&) = delete;
  ~MatchContext() { discard(); }

  [[gnu::always_inline]] CallId number_collective(const Signature& signature) {
    history_[next_ % history_.size()] = signature;
    return {next_++};
  }
  CallId number_body();
  uint32_t next() const { return next_; }
  bool started(uint32_t sequence) const { return static_cast<int32_t>(next_ - sequence) > 0; }
  // The signature of one of the latest collectives, or null.
  const Signature* recall(uint32_t sequence) const;

  // A call that ends without reading any arrival but its own need not be known here, if nothing is.
  bool quiet() const { return calls_.empty(); }
  // Nor if `take` accepts each arrival that has come before it, which this then gives true for.
  template <class Take>
  [[gnu::always_inline]] bool claim(CallId call, Take take) {
    CallEntry* const entry = calls_.find(call.key());
    if (!entry) return true;
    for (Unexpected* early = nullptr; (early = entry->unexpected.first()); memory_.destroy(early))
      if (!take(early->peer, early->header, early->payload)) return false;
    calls_.erase(call.key());
    return true;
  }
  // Keeps the arrivals of a call that has a number but cannot take them yet.
  void hold(CallId call) { calls_[call.key()]; }
  // Gives the call its unexpected arrivals, and those that come until it is removed.
  void enlist(CallId call, Recipient& recipient);
  void remove(CallId call) noexcept;

  // Any arrival of a call. It takes care of the payload and of its refund, also if it throws.
  void deliver(Peer& peer, const Header& header, const Payload& payload);
  static void drop(Peer& peer, const Header& header, const Payload& payload) noexcept;
  // Drops all that is unexpected.
  void discard() noexcept;

  // Whether a peer's call may be run with this rank's.
  bool agree(const Signature& mine, int peer, const Signature& theirs) const;
  // Fails the group. `mine` is null if this rank no longer knows its call.
  void mismatch(const std::string& where, const Signature* mine, int peer, Signature theirs, uint32_t number = 0) const;
  void mismatch(CallId call, const Signature* mine, int peer, Signature theirs) const;

  const uint64_t id;
  MemberGroup* group = nullptr;  // null while only a peer knows of the communicator
  Mailbox mailbox;
  bool accepts_short_parts = false;
  size_t* short_parts = nullptr;  // where calls that start now note the size of each; or null
  PartLedger parts;

  // For saying what this rank last did.
  struct LastMessage {
    Signature signature;
    int tag = kAny;
    bool made = false;
    uint32_t next = 0;  // the match context's, at the time
  } last_message;

 private:
  struct Unexpected final : Borrower {
    Unexpected(Peer& peer, const Header& header, const Payload& payload)
        : peer(peer), header(header), payload(payload) {}
    bool give_back(size_t most, Counters& counters) override;

    Peer& peer;
    Header header;
    Payload payload;
    Node<Unexpected> place;
  };
  struct CallEntry {
    Recipient* recipient;  // Table zeroes it. With an initializer, clang could not make an optional of this here
    List<Unexpected> unexpected;
  };

  void keep(CallEntry& call, Peer& peer, const Header& header, const Payload& payload);
  void hand_over(CallId call, Recipient& recipient, Peer& peer, const Header& header, const Payload& payload) const;
  void discard(CallEntry& call) noexcept;

  const int self_;
  Recycler& memory_;
  Counters& counters_;
  uint32_t next_ = kFirstSequence, next_body_ = kFirstSequence;
  Table<CallEntry> calls_;
  std::array<Signature, 16> history_{};
};

inline Traffic traffic_of(const Header& header) {
  return Signature{header.shape, header.call}.of_message() ? Traffic::messages : Traffic::collectives;
}

}  // namespace tutti::core
