// What every rank knows about the job, and so all that the choice of an algorithm may depend on.
#pragma once

#include <algorithm>
#include <vector>

#include "collectives/call.h"

namespace tutti::plan {

// Seconds.
struct LinkCost {
  double latency;   // of an empty message, one way
  double overhead;  // of each further message that a rank sends or receives at once
  double per_byte;
  double per_reduced_byte;

  double operator()(double rounds, double messages, double bytes, double reduced = 0) const {
    return rounds * latency + std::max(0.0, messages - rounds) * overhead + bytes * per_byte +
           reduced * per_reduced_byte;
  }
};

struct Costs {
  LinkCost shm{0.15e-6, 0.05e-6, 1 / 16e9, 1 / 40e9};
  LinkCost verbs{1.5e-6, 0.15e-6, 1 / 12.5e9, 1 / 40e9};
  LinkCost tcp{12e-6, 5e-6, 1 / 3e9, 1 / 40e9};
};

struct Cluster {
  // Ranks that share memory, in rank order. A rank that shares with nobody is a host of its own.
  std::vector<std::vector<int>> hosts;
  int size = 1;
  LinkCost local{}, remote{};
  size_t chunk = 0;  // most bytes in a message

  Cluster() = default;
  // Ranks with equal labels share a host.
  Cluster(const std::vector<int>& labels, LinkCost local, LinkCost remote, size_t chunk);

  int host_count() const { return static_cast<int>(hosts.size()); }
  int smallest_host = 1, largest_host = 1;

  // The cost of a link for an algorithm that ignores hosts: there, a host's ranks share its card.
  LinkCost flat() const {
    if (hosts.size() == 1) return local;
    LinkCost shared = remote;
    shared.per_byte *= largest_host;
    return shared;
  }
};

}  // namespace tutti::plan
