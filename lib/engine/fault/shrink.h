// Agreement on who has survived, over the control plane.
//
// The first member that is not known to be gone coordinates. The others vote to it; it decides once every member has
// voted or gone. If it dies, the next takes over, and adopts any decision that a survivor already holds. A rank that
// has voted to a later coordinator ignores an earlier one, so no two survivors decide differently.
#pragma once

#include <set>

#include "lib/engine/fault/failures.h"
#include "lib/engine/progress/driver.h"

namespace tutti::core {

class Shrink {
 public:
  Shrink(Mesh& mesh, Peers& peers, Failures& failures, Duration stall_warning, Log log)
      : mesh_(mesh), peers_(peers), failures_(failures), stall_warning_(stall_warning), log_(log), self_(log.rank) {}

  // Waits, and gives the survivors as ranks of the job.
  std::vector<int> agree(MemberGroup& group, Driver& driver);
  // In place of agree(), and without waiting: makes that fail on every other member, unless this rank is lost first.
  void veto(const MemberGroup& group);

  void on(int peer, const message::Poll& poll);
  void on(int peer, const message::Vote& vote);
  void on(int peer, const message::Decision& decision);

 private:
  // Kept after the communicator has gone, to answer those who are still deciding.
  struct Ballot {
    int coordinator = -1;
    std::set<int> voters, pollers;
    std::vector<int> reported;  // a decision that a voter holds
    std::vector<int> decided;
  };

  bool gone(int member) const;
  void decide(uint64_t communicator, std::vector<int> survivors);
  void follow(const MemberGroup& group, int coordinator);
  int coordinate(const MemberGroup& group, bool overdue);

  Mesh& mesh_;
  Peers& peers_;
  Failures& failures_;
  const Duration stall_warning_;
  const Log log_;
  const int self_;
  std::unordered_map<uint64_t, Ballot> ballots_;
};

}  // namespace tutti::core
