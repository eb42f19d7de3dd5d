// Which ranks are still in the job. It has no clock, thread or socket of its own.
//
// An exit is proved by the end of a connection, and is flooded at once. A rank passes news on before it acts on it, and
// tells a peer of every death before it says anything else, so a first cause arrives ahead of the exits that follow.
//
// Silence proves nothing. A rank that gets no answer raises an alarm, and while that lasts all ranks gossip two
// counters for each host: one rises when anyone hears from its kernel, and one when its own ranks take part. A host
// that nobody has heard for the limit is removed, by a rank that has long had a majority's gossip. A rank that hears
// from no majority writes the others off for itself alone, and its last word to them is that it has left.
#pragma once

#include <map>
#include <set>

#include "lib/control/environment.h"
#include "lib/control/overlay.h"
#include "lib/control/roster.h"

namespace tutti::core {

enum class MemberState : uint8_t {
  present,
  exited,       // its process, or its part in the job, has ended
  removed,      // by the job, though it may be running
  written_off,  // by this rank alone
};

// More than half, or half with the lowest rank.
inline bool is_majority(int some, int all, bool has_lowest) { return 2 * some + has_lowest > all; }

class Membership {
 public:
  static constexpr Duration kWarnAfter = 10s;
  // For a peer's control thread to answer, on top of the round trips; and for that of one which has missed a deadline.
  static constexpr Duration kTimeToAnswer = 3s, kTimeToAnswerIfLate = 500ms;

  Membership(const Roster& roster, Environment& environment);

  MemberState state(int rank) const { return states_[rank]; }
  bool present(int rank) const { return states_[rank] == MemberState::present; }
  const std::vector<message::Death>& deaths() const { return deaths_; }
  bool neighbour(int peer) const { return overlay_.includes(peer); }
  // Some rank of the job gets no answer, or got none a moment ago.
  bool alerted() const { return alert_.has_value(); }
  // For how long this rank's own connection to the peer has had no answer, if that is long enough to raise the alarm.
  Duration silence(int peer) const;
  // Whether it is late with an answer, though perhaps not for long enough to raise the alarm.
  bool stuck(int peer) const;
  Time last_heard(int peer) const { return hosts_[host_of_[peer]].heard; }  // its host, by this rank

  // ---- From the network ----

  void connected(int peer) { tell_deaths(peer); }
  void observe(int peer, const Evidence& evidence);
  void heard(int peer, Time when);
  // Its last connection has ended, and it will take no other.
  void closed(int peer, bool in_order);
  // Whether a refused call shows that the peer has ended. A firewall refuses too, and a rank that was out of touch
  // cannot know what the peer did before it ended.
  bool believes_refusal(int peer, bool after_reset) const;
  void suspended(Duration time);
  // False if the message is for another part of this rank.
  bool receive(int peer, const message::Any& message);
  // Gives when it next has something to do, unless there is news.
  Time advance();

  // ---- From the rest of this rank ----

  void send(int peer, const message::Any& message);
  void flood(const message::Death& death);
  void flood(const message::Revoke& revoke);
  void resign(const std::string& why) { flood({roster_.rank, false, why}); }
  // Is called again and again. It expels a peer that has answered nothing for `time`, while its host acknowledged all
  // that it was asked, and no rank had trouble with the network.
  void expel_if_stopped(int peer, Duration time, const std::string& why);

 private:
  struct Host {
    std::vector<int> ranks{};
    int present = 0, counted = 0;  // ranks; the second include those that are written off
    Time heard{}, vouched{};       // by this rank; when it last told the others so
    Time alive{}, spoke{};         // when its two counters last rose
    bool warned = false;
  };
  struct Alert {
    Time began, raised, next_round = began;
    Time since = began;  // when `majority` last changed
    bool majority = false;
  };
  struct Inquiry {
    Time since, looked = since, asked{};
  };

  void set_state(int rank, MemberState state);
  void write_off(int rank, const std::string& why);
  void tell_deaths(int peer);
  void spread(const message::Any* notice);

  void raise_alarm(Time now);
  void merge(int peer, const message::Gossip& gossip);
  void round(Time now);
  void gossip(Time now);
  void judge(Time now, const std::vector<Time>& silent_since);
  void warn(Time now, const std::vector<Time>& silent_since);
  int pick_rank(const Host& host) const;
  template <class Holds>
  bool majority_of_hosts(Holds holds) const;

  const Roster& roster_;
  Environment& environment_;
  const Overlay overlay_;
  const Duration round_, window_, time_to_alarm_;

  std::vector<MemberState> states_;
  std::vector<int> host_of_;
  std::vector<Host> hosts_;
  std::vector<message::Death> deaths_;
  std::map<int, size_t> deaths_told_;
  std::set<uint64_t> revoked_;
  std::map<int, Evidence> evidence_;
  std::map<int, Inquiry> inquiries_;

  std::optional<Alert> alert_;
  message::Gossip gossip_;
  std::set<int> askers_;  // that want this rank's next gossip
  size_t rounds_ = 0, next_probed_ = 0;
  bool in_doubt_ = false;  // the others may have removed this rank
  bool cut_off_ = false;   // it has no say any more
};

}  // namespace tutti::core
