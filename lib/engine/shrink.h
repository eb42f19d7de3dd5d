// Agreement on who has survived, over the control plane.
//
// The first member that is not known to be gone coordinates. The others vote to it; it decides once every member has
// voted or gone. If it dies, the next takes over, and adopts any decision that a survivor already holds. A rank that
// has voted to a later coordinator ignores an earlier one, so no two survivors decide differently.
#pragma once

#include <set>

#include "lib/engine/communicator.h"

namespace tutti::core {

class Shrink {
 public:
  explicit Shrink(Engine& engine) : engine_(engine) {}

  // Waits, and gives the survivors as ranks of the job.
  std::vector<int> agree(Communicator& communicator);

  void on(int peer, const message::Poll& poll);
  void on(int peer, const message::Vote& vote);
  void on(int peer, const message::Decision& decision);

 private:
  // Kept after the communicator has gone, to answer those who are still deciding.
  struct Ballot {
    int coordinator = -1;
    std::set<int> voters;
    std::vector<int> reported;  // a decision that a voter holds
    std::vector<int> decided;
  };

  bool gone(int member) const;
  void decide(uint64_t communicator, std::vector<int> survivors);
  void follow(const Communicator& communicator, int coordinator);
  int coordinate(const Communicator& communicator, bool overdue);

  Engine& engine_;
  std::unordered_map<uint64_t, Ballot> ballots_;
};

}  // namespace tutti::core
