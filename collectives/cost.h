// What every rank knows about the job, and so all that the choice of an algorithm may depend on.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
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

// Bytes that a port needs under way to stay busy: for two round trips, and while a rank is not running.
inline double window_bytes(const LinkCost& link) {
  constexpr double kPause = 2e-3;
  return (4 * link.latency + kPause) / link.per_byte;
}
inline constexpr double kFraming = 160;          // bytes of a message's headers and acknowledgement
inline constexpr size_t kMostScratch = 2 << 20;  // bytes that a pipeline across hosts aims at, as calls add up
inline constexpr size_t kLeastChunk = 4096, kMostBlocksInFlight = 64;
// The smallest block whose overhead is a few percent of its time on the wire. Larger ones only lengthen queues.
size_t network_block(const LinkCost& link, size_t most);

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

// The most bytes in a message.
struct Chunks {
  size_t local = 0;       // on any link
  size_t remote = local;  // between hosts: no less
};

struct Cluster {
  int size = 1;
  Level hosts;  // of ranks. One that shares memory with nobody is a host of its own
  // From the innermost, leaving out those that join nothing. The last is one domain.
  std::vector<Level> levels;
  bool consecutive = true;  // each domain of each level is a run of ranks
  bool aligned = true;      // and a subtree of the canonical order
  // The first rank of each longest run on one host, and then the size. The same for the longest subtrees of the
  // canonical order that are of one size.
  std::vector<int> runs, subtrees;
  int most_runs = 1, most_subtrees = 1;  // on a host
  LinkCost local{}, remote{};
  std::optional<LinkCost> timed;  // what `remote` has turned out to be in this run of the job
  Chunks chunks;
  bool crowded = false;  // ranks outnumber cores

  Cluster() = default;
  // Ranks with equal labels share a host. `localities` may be empty.
  Cluster(const std::vector<int>& labels, LinkCost local, LinkCost remote, Chunks chunks,
          const std::vector<Locality>& localities = {});

  int host_count() const { return static_cast<int>(hosts.domains.size()); }
  bool networked() const { return host_count() > 1; }
  bool near(int rank, int other) const { return hosts.domain_of[rank] == hosts.domain_of[other]; }
};

}  // namespace tutti::plan
