// What every rank knows about the job, and so all that the choice of an algorithm may depend on.
#pragma once

#include <algorithm>
#include <array>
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

// Labels of the parts of its host that a rank is bound within, from the largest: as a rule its package, its NUMA node
// and its last-level cache.
using Locality = std::array<int32_t, 3>;

// A grouping into domains: of ranks at the innermost level, and else of the domains of the level below.
struct Level {
  std::vector<std::vector<int>> domains;  // their members, in order
  std::vector<int> domain_of, place_of;   // by member
  int smallest = 0, largest = 0;          // domain
};

struct Cluster {
  int size = 1;
  int hosts = 1, largest_host = 1;  // a rank that shares memory with nobody is a host of its own
  // From the innermost, leaving out those that join nothing. The last is one domain.
  std::vector<Level> levels;
  LinkCost local{}, remote{};
  size_t chunk = 0;  // most bytes in a message

  Cluster() = default;
  // Ranks with equal labels share a host. `localities` may be empty.
  Cluster(const std::vector<int>& labels, LinkCost local, LinkCost remote, size_t chunk,
          const std::vector<Locality>& localities = {});

  // Between the members of a domain. Shared memory beyond the innermost level is taken to cost twice as much.
  LinkCost within(size_t level) const {
    if (hosts > 1 && level + 1 == levels.size()) return remote;
    if (level == 0) return local;
    return {2 * local.latency, 2 * local.overhead, 2 * local.per_byte, local.per_reduced_byte};
  }
  // The cost of a link for an algorithm that ignores levels: there, a host's ranks share its card. On one host they
  // share the path out of its outermost domain, where every 16 of them are taken to add a message's time again.
  LinkCost flat() const {
    LinkCost shared = hosts > 1 ? remote : within(levels.size() > 1);
    if (hosts > 1) {
      shared.per_byte *= largest_host;
    } else if (levels.size() > 1) {
      const double queue = 1 + size / 16.0 / levels.back().largest;
      shared.latency *= queue, shared.overhead *= queue;
    }
    return shared;
  }
};

}  // namespace tutti::plan
