// Turns a death, a broken link or a verdict into failed groups, and ends their calls once no peer can touch the
// callers' buffers any more.
//
// A peer that holds a window is asked to fence: it stops the call, lets its writes land, and says so. One that is
// stopped is expelled from the job: its link is destroyed, and memory that it has mapped is moved.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>

#include "lib/control/mesh.h"
#include "lib/engine/progress/request.h"

namespace tutti::core {

class Failures {
 public:
  // News of a true cause overtakes its side effects within this time.
  static constexpr Duration kGrace = 500ms;

  Failures(Mesh& mesh, Groups& groups, const Network& network, Log log)
      : mesh_(mesh), groups_(groups), peers_(network.peers), inbox_(network.inbox), log_(log) {}

  void suspect(Peer& peer);
  // Applies what is already known to a new group.
  void catch_up(MemberGroup& group);

  void on(const message::Death& death);
  void on(const message::Revoke& revoke);
  void on(int peer, const message::Alive& alive);
  void on(int peer, const message::Fence& fence);
  void on(int peer, const message::Fenced& fenced);

  bool pending() const {
    return groups_.any_failing() || !drains_.empty() || !owed_.empty() || !suspects_.empty() || !peers_.faulty.empty();
  }
  // If it throws, it can be called again.
  void progress();

 private:
  struct Drain {
    uint64_t group;
    Time began;
    std::set<int> unfenced{};
  };
  struct OwedFence {
    uint64_t group;
    Peer* peer;
    std::optional<uint64_t> mark{};
  };

  static void blame_death(MemberGroup& group, const Peer& peer);
  void stop_calls();
  void stop_calls(MemberGroup& group);
  bool drained(Drain& drain);
  bool paid(OwedFence& fence);
  bool judge(Peer& peer, bool alive);

  Mesh& mesh_;
  Groups& groups_;
  Peers& peers_;
  Inbox& inbox_;
  const Log log_;
  std::list<Drain> drains_;
  std::list<OwedFence> owed_;
  std::map<Peer*, bool> suspects_;         // whose links have failed, and whether they have answered since
  std::vector<Peer*> dead_;                // in the order of the news
  std::deque<message::Revoke> unclaimed_;  // the latest for groups that this rank does not have, or not yet
};

}  // namespace tutti::core
