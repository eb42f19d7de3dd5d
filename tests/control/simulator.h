// Runs the control plane's own Membership and Agreement for every rank of a scenario, in one thread, on a clock and a
// network of its own. Each rank's program shrinks its communicator whenever that fails.
#pragma once

#include <map>
#include <optional>

#include "tests/control/scenario.h"

namespace simulation {

struct History {
  struct Rank {
    std::optional<Time> ended{};  // its process
    bool waiting = false;         // for a decision, at the end
    bool working = false;         // in a communicator that has not failed, at the end
    bool pressed = false;         // was stopped or absent at some time
    std::vector<int> members{};   // of its last communicator
    std::vector<bool> present{};  // by rank, as it sees them at the end
    std::vector<std::string> warnings{};
  };
  struct Descent {
    int rank;
    Time at;
    std::vector<int> survivors;
  };
  struct Removal {  // of a rank that had not exited
    int rank, by;
    Time at;
    bool flooded;  // else `by` has written it off
  };

  std::vector<Rank> ranks;
  std::map<uint64_t, std::vector<Descent>> descents;  // by parent
  std::vector<Removal> removals;
  uint64_t digest = 0;  // of every event and its time
};

// With `verbose` it prints each rank's news.
History simulate(const Scenario& scenario, bool verbose = false);

// The first promise that the history breaks, or nothing.
std::string violation(const Scenario& scenario, const History& history);

}  // namespace simulation
