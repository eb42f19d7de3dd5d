// What each algorithm costs. docs/algorithms.md has the model.
#pragma once

#include <cmath>

#include "collectives/algorithms.h"
#include "collectives/select.h"

namespace tutti::plan {

// The symbols of the formulas.
struct Terms {
  explicit Terms(const Problem& problem);

  // Blocks in which `bytes` travel.
  double blocks(double bytes) const { return std::max(1.0, std::ceil(bytes / static_cast<double>(chunk))); }
  double piece(double bytes) const { return bytes / blocks(bytes); }
  bool has_levels() const { return cluster.levels.size() > 1; }
  size_t top() const { return cluster.levels.size() - 1; }

  // Between the members of a domain. Shared memory beyond the innermost level is taken to cost twice as much.
  LinkCost within(size_t level) const;
  // For an algorithm that ignores levels. On one host its ranks share the path out of their outermost domain, where
  // every 16 of them are taken to add a message's time again.
  LinkCost flat() const;
  // For one of so many ranks that use a host's port at once.
  LinkCost port(int ranks) const;
  // What bytes count as when a port exchanges them with several others, so that long flows meet.
  double unpaced(double bytes) const;
  // For a part of `bytes`, in a pipeline on the network that would take `fill` seconds to fill with a single block,
  // and sends `messages` for each.
  size_t pipeline_block(double bytes, double fill, double messages) const;
  // The same for the whole vector, passed on over so many hops.
  size_t relay_block(double hops) const { return pipeline_block(n, (hops - 1) * n * remote.per_byte, 1); }

  const Call& call;
  const Cluster& cluster;
  const LinkCost& remote;
  LinkCost link;  // flat()
  int p, q, h, k;
  bool reproducible;
  bool sized;                 // else not all ranks know the sizes of the v form, so it counts as large
  size_t block, chunk;        // bytes in a message: on the network, and of an algorithm that ignores levels
  double part;                // bytes in the largest rank's part
  double n;                   // in the whole vector
  double heaviest, lightest;  // in a host's parts
  double share;               // (p - 1) / p
  double widening, wide;      // of a partial result: its size over the result's, and the whole vector's bytes
  bool one_block;
};

inline constexpr int kMostTransfers = 1 << 15;  // a header numbers the transfers between two ranks in 16 bits

// estimates.cc. Some can be at the top of the levels, and take that level's link and size.
using Top = Estimate (*)(const Terms& t, const LinkCost& link, int size);
int children(int size, int radix);
Estimate all_pairs(const Terms& t, int rounds, bool reduces);
Estimate exchange(const Terms& t, const LinkCost& link, int size, int radix, double first_bytes);
Estimate circulant(const Terms& t, const LinkCost& link, int size, double n, bool reduces, bool gathers);
Estimate ring(const Terms& t, bool reduces, bool gathers);
Estimate halving(const Terms& t, const LinkCost& link, int size, double n);
Estimate knomial(const Terms& t, const LinkCost& link, int size);
Estimate pipelined(const Terms& t, const LinkCost& link, int size);
Estimate tree(const Terms& t);
Estimate doubling(const Terms& t, int rounds);
Estimate chain(const Terms& t, int most_operands);
Estimate dissemination(const Terms& t, const LinkCost& link, int size);
Estimate rooted(const Terms& t, double bytes, double reduced);
Estimate in_one_block(const Terms& t, Estimate estimate);
Estimate with_peers(int peers, Estimate estimate);
Estimate then(Estimate first, const Estimate& second);

// level_estimates.cc. Those from host_halving on need several hosts, but for the last.
Estimate with_leaders(const Terms& t, bool reduces, Top across);
Estimate exchange_of_partials(const Terms& t, const LinkCost& link, int size);
Estimate down_levels(const Terms& t, Top across);
Estimate hierarchical(const Terms& t);
Estimate host_halving(const Terms& t);
Estimate host_pairs(const Terms& t);
Estimate host_ring(const Terms& t);
Estimate host_chain(const Terms& t);
Estimate host_runs(const Terms& t);
Estimate leader_reduce(const Terms& t);
Estimate leader_prefixes(const Terms& t);
Estimate pooled_reduction(const Terms& t, bool one_round);
Estimate pooled_parts(const Terms& t);
Estimate pooled_pairs(const Terms& t);
Estimate shifted(const Terms& t);
Estimate sliced(const Terms& t);
Estimate one_message(const Terms& t);

}  // namespace tutti::plan
