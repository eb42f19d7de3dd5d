// A latency and bandwidth model that replays real plans, block by block, as the engine would run them.
//
// Each host has one port in each direction, and each rank one core. A message holds the sender's port, and later the
// receiver's, for its overhead or its bytes, whichever is longer, and takes the latency in between. The network has no
// contention. In shared memory, a message holds the cores at its two ends.
#pragma once

#include "collectives/select.h"

namespace tutti::plan {

// Seconds until the last rank has finished. Hosts are joined by `cluster.timed`, or else by `cluster.remote`.
double replay(const Choice& choice, const Call& call, const Cluster& cluster);

// The bytes that must pass one way through the busiest port. A scan's are those of ranks that lie in blocks.
double least_bytes(const Call& call, const Cluster& cluster);

}  // namespace tutti::plan
