// The members of a communicator, and whether it has failed. Any part of the engine may fail a group: that only records
// and announces the cause, so it is safe in the middle of a step. Its calls are ended later.
#pragma once

#include <functional>
#include <unordered_map>

#include "lib/base/clock.h"
#include "lib/control/roster.h"
#include "lib/engine/peers/task.h"

namespace tutti::core {

class Groups;

struct Failure {
  tutti_status status = TUTTI_OK;
  std::string cause;
  int culprit = -1;     // the member at fault, if there is one
  uint32_t number = 0;  // of the collective in which ranks differ, or 0
  uint16_t call = 0;    // of its signature

  int late() const { return status == TUTTI_ERR_TIMEOUT ? culprit : -1; }
};

class MemberGroup {
 public:
  // `members` are ranks of the job, and include this one.
  MemberGroup(Groups& all, uint64_t id, std::vector<int> members, Duration timeout);
  MemberGroup(const MemberGroup&) = delete;
  MemberGroup& operator=(const MemberGroup&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  int self() const { return members[rank_]; }
  int rank_of(int member) const;           // -1 for a stranger
  std::string describe(int member) const;  // "rank 3 (node7, pid 4121)"
  int number_of(int member) const { return whole_job && rank_of(member) >= 0 ? rank_of(member) : member; }  // there
  std::string describe_self() const { return describe(self()); }

  bool failed() const { return failure_.status != TUTTI_OK; }
  const Failure& failure() const { return failure_; }
  // On every rank. The first cause stands.
  void fail(Failure failure) noexcept;
  // With the exception in flight, as this rank's own trouble.
  void fail_on_exception() noexcept;
  // Here alone, for a cause that the others hear of anyway.
  void mark_failed(Failure failure) noexcept;

  bool idle() const { return collectives.empty() && messages.empty(); }

  const uint64_t id;
  const std::vector<int> members;
  Duration timeout;
  // It is all that is left of the job, so its numbers are the program's. Any other calls ranks by the job's numbers.
  bool whole_job = false;
  std::string name;      // that the program has given it
  bool aborted = false;  // by this rank
  bool shrunk = false;
  List<Task> collectives, messages;  // that are running, oldest first
  Node<MemberGroup> among_busy;
  std::unordered_map<int, Duration> waited;  // by member

 private:
  friend class Groups;

  Groups& all_;
  int size_, rank_;
  std::vector<int> by_member_;  // ranks
  Failure failure_;
  bool announced_ = true;
  Node<MemberGroup> among_failing_;
};

class Groups {
 public:
  // `announce` tells the other ranks of a group's failure. If it throws, it is called again.
  Groups(const Roster& roster, std::function<void(const MemberGroup&)> announce)
      : roster_(roster), announce_(std::move(announce)) {}

  const Roster& roster() const { return roster_; }
  // False if there is already one with its id.
  bool add(MemberGroup& group);
  // Afterwards it counts as failed.
  void remove(MemberGroup& group) noexcept;
  MemberGroup* find(uint64_t id) const;
  const std::unordered_map<uint64_t, MemberGroup*>& all() const { return by_id_; }

  // With the exception in flight, after which something that any group might need is lost. Later groups fail too.
  void break_down() noexcept;

  // Groups that have failed, until `stop` has returned for each and the others have been told.
  bool any_failing() const { return !failing_.empty(); }
  void take_failing(const std::function<void(MemberGroup&)>& stop);

  List<MemberGroup> busy;  // with calls running

 private:
  friend class MemberGroup;

  const Roster& roster_;
  std::function<void(const MemberGroup&)> announce_;
  std::unordered_map<uint64_t, MemberGroup*> by_id_;
  List<MemberGroup> failing_;
  std::exception_ptr breakdown_;
};

}  // namespace tutti::core
