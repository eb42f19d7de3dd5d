// A latency and bandwidth model that replays real plans, block by block, as the engine would run them.
//
// Each rank has one port in each direction and one core. A message holds the sender's port, and later the receiver's,
// for its overhead or its bytes, whichever is longer, and takes the latency in between. The network has no contention.
#pragma once

#include "collectives/select.h"

namespace tutti::plan {

// Seconds until the last rank has finished, with every pair of ranks joined by `cluster.remote`.
double replay(const Choice& choice, const Call& call, const Cluster& cluster, int window);

}  // namespace tutti::plan
