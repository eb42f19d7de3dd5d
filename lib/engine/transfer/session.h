// All the transfers of one call, from its start to its end. It can be used for one call after another.
//
// A call is: start(); link_up() until it is true, unless linked(); open(); the blocks of every send and receive, with
// park() whenever they have to wait; settle() until it is true; close(). CallState::Registration says when others may
// read links.
#pragma once

#include "lib/engine/transfer/send.h"
#include "lib/engine/transfer/trials.h"

namespace tutti::core {

// What transfers need of their surroundings.
struct Network {
  Peers& peers;
  Inbox& inbox;
  Counters& counters;
};

class Session final : Recipient {
 public:
  // `plan` outlives it.
  Session(const Transfers& plan, const Network& network);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() = default;

  Send* sends() { return sends_.data(); }
  Receive* receives() { return receives_.data(); }
  std::span<PeerCallState> peer_calls() { return peer_calls_; }
  const CallState& call() const { return call_; }
  Peer* awaited() const { return call_.awaited ? &call_.awaited->peer : nullptr; }

  void start(MatchContext& matching, CallId id) {
    call_.matching = &matching;
    call_.context_id = matching.id;
    call_.id = id;
    call_.short_parts = matching.short_parts;
  }
  // From here on, `task` is woken by whatever the call waits for.
  void attach(Task& task) { call_.task = &task; }
  bool linked() const { return linked_; }
  bool link_up();
  // Before open(), and before anything else may read a link.
  void hold() { call_.hold(); }
  // Before open(): the work of pinning one of the buffers, if there is any. It needs no lock.
  std::function<void()> pinning(std::span<std::byte> in, std::span<std::byte> out);

  template <bool kBulk>
  [[gnu::always_inline]] void open(std::span<std::byte> in = {}, std::span<std::byte> out = {}) {
    call_.output = out.data();
    if constexpr (kBulk) open_windows(in, out);
    if (!call_.matching->quiet() && (kBulk || !claim_early_blocks())) call_.enlist();
  }

  // At the end of a bulk call's turn.
  void flush(bool moved);
  bool failed() const { return registered() && call_.matching->group->failed(); }  // by an arrival
  void park(bool moved);

  // Once every block has been posted: true when none of them needs this process or the caller's buffers any more.
  [[gnu::always_inline]] bool settle() {
    bool unsettled = call_.sent_control;
    for (PeerCallState& peer_call : peer_calls_) {
      peer_call.forget();
      unsettled |= peer_call.peer.link->issued() != peer_call.peer.link->settled();
    }
    return !unsettled || await_delivery();
  }
  // Throws if the call's results may have been spoilt.
  void check_buffers() const;
  template <bool kBulk>
  [[gnu::always_inline]] void close() noexcept {
    if (kBulk || registered() || call_.sent_control || call_.task) close_in_full();
  }

  // After a failure: stop(), wait until no peer can touch the buffers, and abandon().
  void stop() noexcept;
  void withdraw_buffers();
  void abandon() noexcept { close_in_full(); }

 private:
  bool registered() const { return call_.registration != CallState::Registration::none; }
  const Signature& signature() const override { return call_.signature; }
  bool accept(Peer& peer, const Header& header, const Payload& payload) override;
  bool differs(const Peer& peer, const Header& header, const Signature& mine) const;
  // A rank that is late finds its blocks among the unexpected arrivals. False if there is anything else for the call.
  [[gnu::always_inline]] bool claim_early_blocks() {
    const auto take = [this](const Peer& peer, const Header& header, const Payload& payload)
        __attribute__((always_inline)) {
      const PeerCallState* const from =
          !peer_calls_.empty() && &peer_calls_[0].peer == &peer ? peer_calls_.data() : find(peer);
      if (!from || header.transfer >= from->plan.receives.size()) return false;
      Receive& receive = receives_[from->plan.receives[header.transfer]];
      if (receive.end_.arrived || !receive.expects(header, receive.end_.header.bytes)) return false;
      return receive.keep<false>(header, payload), true;
    };
    return !registered() && call_.id.collective() && call_.matching->claim(call_.id, take);
  }
  PeerCallState* find(const Peer& peer);
  void open_windows(std::span<std::byte> in, std::span<std::byte> out);
  void take_grants(const PeerCallState& peer_call, const Header& header, const Payload& payload);
  void take_credit(PeerCallState& peer_call, const Header& header, const Credit& credit);
  bool await_delivery();
  void close_in_full() noexcept;

  CallState call_;
  std::vector<PeerCallState> peer_calls_;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
  bool linked_ = false;
  bool queued_ = false;      // for room in some link
  bool delivering_ = false;  // its blocks are all done
  const Transfers& plan_;
  Peers& peers_;
  std::vector<Payload> slots_;
  CmaTrials trials_;
};

}  // namespace tutti::core
