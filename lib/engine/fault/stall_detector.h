// Finds out why a call makes no progress, and holds it to its deadline.
//
// A stalled rank asks the peer that it is waiting for, whose control thread answers even if the program is elsewhere.
// The answer is a mismatch, or a culprit: the peer itself if it is late, or, if it is stalled too, whomever it blames.
// A peer that does not answer is the culprit. Changes of blame are passed back at once, so a chain of any length soon
// agrees on the rank at its end. With each question, both ends also diagnose their link.
//
// An answer also says when a long call last moved anywhere along the chain, and the deadline counts from then.
// The warning is the Monitor's, so that a job prints one.
#pragma once

#include "lib/engine/fault/failures.h"
#include "lib/status/monitor.h"

namespace tutti::core {

std::string held_up_by(const Gpu& gpu);

class StallDetector {
 public:
  StallDetector(Mesh& mesh, Groups& groups, const Network& network, Failures& failures, Monitor& monitor,
                Duration stall_warning)
      : mesh_(mesh),
        groups_(groups),
        peers_(network.peers),
        inbox_(network.inbox),
        failures_(failures),
        monitor_(monitor),
        stall_warning_(stall_warning) {}

  // For a call that somebody is waiting for or testing.
  void watch(Request& request);

  void on(int peer, const message::StallQuery& query);
  void on(int peer, const message::StallReply& answer);

 private:
  bool may_ask(const Request& request, Time now);
  void ask(Request& request, Peer& peer, Time now, Duration period);
  void enforce(Request& request, Time now, std::string verdict, int culprit);
  bool unreachable(MemberGroup& group, const Peer& peer);
  void forget_old_askers();
  void blame(Request& request, int culprit, std::string what, bool circular = false);
  void answer(int peer, const message::StallQuery& query);
  void say_if_no_more(int rank, const message::StallQuery& query, const MatchContext& matching, Request* call);
  static std::string whereabouts(const MatchContext* matching);

  Mesh& mesh_;
  Groups& groups_;
  Peers& peers_;
  Inbox& inbox_;
  Failures& failures_;
  Monitor& monitor_;
  const Duration stall_warning_;
  List<Request> stalled_;  // that have asked
  uint64_t questions_ = 0;
  Time moved_{};  // a long call of this rank's, or what one waits for
  std::map<std::pair<int, uint64_t>, std::pair<Time, message::StallQuery>> askers_;  // by peer and question
};

}  // namespace tutti::core
