// How the ranks of a machine share its processors, which decides whether one that waits may spin.
#pragma once

#include <sched.h>

#include <bitset>
#include <span>

#include "lib/topology/quota.h"

namespace tutti::core {

// What one rank may use.
struct Cores {
  uint64_t kernel = 0;  // a digest
  std::bitset<CPU_SETSIZE> allowed;
  CpuQuota quota;

  static Cores of_this_thread(uint64_t kernel);
};

struct Sharing {
  int ranks = 1;              // on this rank's machine
  bool crowded = false;       // it takes turns with other ranks on its cores
  bool rationed = false;      // they outnumber the cores of its quota, which even a rank that yields uses up
  size_t most_on_a_core = 1;  // the same on every rank: on the fullest machine, rounded up

  bool any_crowded() const { return most_on_a_core > 1; }
};

Sharing share_cores(std::span<const Cores> all, int rank);

}  // namespace tutti::core
