// Turns a death, a broken link or a verdict into failed communicators, and ends their calls once no peer can touch the
// callers' buffers any more.
//
// A peer that holds a window is asked to fence: its own engine stops the call, lets its writes land, and says so. One
// that does not answer is expelled from the job: its link is destroyed, and memory that it has mapped is moved.
#pragma once

#include <deque>
#include <list>
#include <set>

#include "lib/engine/communicator.h"

namespace tutti::core {

class Failures {
 public:
  // News of a true cause overtakes its side effects within this time.
  static constexpr Duration kGrace = 500ms;

  explicit Failures(Engine& engine) : engine_(engine) {}

  // Fails it on every rank. Safe in the middle of a step: its calls end at the next tend().
  void fail(Communicator& communicator, tutti_status status, const std::string& cause, int culprit = -1);
  void mismatch(const Stream& stream, uint32_t sequence, std::optional<Signature> mine, int peer, Signature theirs);
  void fail_everything(const Error& own);
  void expel(int member, const std::string& why);
  void suspect(Peer& peer);
  // Applies what is already known to a new communicator.
  void catch_up(Communicator& communicator);

  void on(const message::Death& death);
  void on(const message::Revoke& revoke);
  void on(int peer, const message::Alive& alive);
  void on(int peer, const message::Fence& fence);
  void on(int peer, const message::Fenced& fenced);

  bool urgent() const { return urgent_; }
  bool pending() const { return urgent_ || !drains_.empty() || !owed_.empty() || !suspects_.empty(); }
  void tend();

 private:
  struct Drain {
    uint64_t communicator;
    Time deadline;
    std::set<int> unfenced;
    Time looked = Clock::now();
  };
  struct OwedFence {
    uint64_t communicator;
    Peer* peer;
    std::optional<uint64_t> mark;
  };

  void mark(Communicator& communicator, Communicator::Failure failure);
  void blame_death(Communicator& communicator, const Peer& peer);
  void stop_runs();
  bool drained(Drain& drain);
  bool judge(Peer& peer, bool alive);

  Engine& engine_;
  bool urgent_ = false;
  std::list<Drain> drains_;
  std::list<OwedFence> owed_;
  std::map<Peer*, bool> suspects_;         // whose links have failed, and whether they have answered since
  std::vector<Peer*> dead_;                // in the order of the news
  std::deque<message::Revoke> unclaimed_;  // the latest for communicators that this rank does not have, or not yet
};

}  // namespace tutti::core
