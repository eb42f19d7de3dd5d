// Finds the fastest networks that a job's machines share, and what they cost, by timing them at the start.
#pragma once

#include "lib/bootstrap/bootstrap.h"
#include "lib/control/roster.h"
#include "lib/net/interfaces.h"
#include "lib/transport/tcp/rails.h"

namespace tutti::core {

// Ranks that share a network namespace. The first of them acts for all.
struct NetworkMachine {
  std::vector<int> ranks;
  uint64_t kernel;  // a digest
  uint32_t cores;   // of that kernel

  int first() const { return ranks[0]; }
};

struct NetworkChoice {
  TcpRails rails;
  std::optional<plan::LinkCost> cost;  // the same on every rank
  std::string others;                  // the networks that are not used, and why
};

// Collective, for two machines or more. `own` is from list_interfaces() on a machine's first rank, and `most` is how
// many of each machine's count. It fails only if the bootstrap does. With one network, `wants_cost` decides whether
// anything is timed.
NetworkChoice choose_network(Bootstrap& bootstrap, const Roster& roster, std::span<const NetworkMachine> machines,
                             std::vector<Interface> own, size_t most, bool wants_cost);

}  // namespace tutti::core
