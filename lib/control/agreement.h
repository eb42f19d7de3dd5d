// Agreement on who goes on from a communicator, by Paxos. It has no clock, thread or socket of its own.
//
// A ballot has one coordinator, at first the lowest member. It polls the members, who vote once they have come to
// shrink. When all have voted or gone, it proposes the voters, or whatever one of them has accepted before. Each step
// needs a quorum: a majority of the members that are not known to have exited. So at most one side of a partition
// decides. A member starts a higher ballot if the coordinator is gone, silent or overdue.
//
// Only a coordinator with a quorum presses an absent member. That one resigns, or is expelled if it is stopped.
#pragma once

#include "lib/control/membership.h"

namespace tutti::core {

class Agreement {
 public:
  struct Request {
    uint64_t communicator;
    std::vector<int> members;
    Duration timeout;  // for the others to come
    int accused = -1;  // of having missed a deadline
  };

  Agreement(const Roster& roster, Membership& membership, Environment& environment)
      : roster_(roster), membership_(membership), environment_(environment) {}

  // A Decision is reported in the end: with the survivors, or with why there are none for this rank.
  void begin(Request request);
  // This rank waits no longer. It keeps to what it has promised, and presses nobody.
  void withdraw(uint64_t communicator);
  // In place of begin(): decides that no other member goes on.
  void veto(uint64_t communicator, const std::vector<int>& members);
  // This rank has been accused of a missed deadline, and had indeed not made the call.
  void confess(uint64_t communicator);
  // The coordinator or, if that is this rank, a member that has not voted. Else -1.
  int awaited(uint64_t communicator) const;
  bool coordinates(uint64_t communicator) const;

  // False if the message is for another part of this rank.
  bool receive(int peer, const message::Any& message);
  // Gives when it next has something to do, unless there is news.
  Time advance();

 private:
  using Ultimatum = message::Poll::Ultimatum;
  // Kept after the communicator has gone, to answer those who are still deciding.
  struct Record {
    uint64_t promised = 0, accepted_in = 0;  // ballots
    std::vector<int> accepted, decided;
    Ultimatum ultimatum = message::Poll::none;
    bool came = false, late = false;
  };
  struct Lead {
    std::set<int> voters{}, acceptors{};
    std::map<int, Ultimatum> pressed{};
    uint64_t latest = 0;  // ballot in which a voter has accepted the proposal
    std::vector<int> proposal{};
    bool proposed = false;
    std::optional<Time> accepted_at{};  // by a quorum
  };
  struct Wait {
    Request request;
    Time began, heard = began, led = began;  // the coordinator's last word; when there last was one
    Time calm = began;                       // since when the network has carried, so that all have had the news
    std::optional<Lead> lead{};
  };

  bool follow(int peer, uint64_t communicator, uint64_t ballot);
  void vote(uint64_t communicator);
  void resign_if_pressed(uint64_t communicator);
  void decide(uint64_t communicator, std::vector<int> survivors);
  void on(int peer, const message::Poll& poll);
  void on(int peer, const message::Vote& vote);
  void on(int peer, const message::Propose& proposal);
  void on(int peer, const message::Accept& accept);
  void on(int peer, const message::Decision& decision);

  void advance(Wait& wait, Time now);
  std::string obstacle(const Wait& wait, Time now) const;
  void take_over(Wait& wait);
  void gather(Wait& wait, Time now);
  void conclude(Wait& wait, Time now);
  void tell_members(const std::vector<int>& members, const message::Any& message);
  template <class Holds>
  bool quorum(const Wait& wait, Holds holds) const;

  const Roster& roster_;
  Membership& membership_;
  Environment& environment_;
  std::map<uint64_t, Record> records_;
  std::map<uint64_t, Wait> waits_;
};

}  // namespace tutti::core
