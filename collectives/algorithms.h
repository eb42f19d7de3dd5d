// The algorithms, as pieces that can be combined. p is the size of the group, and q is ceil(log2 p).
#pragma once

#include "collectives/cost.h"
#include "collectives/plan.h"

namespace tutti::plan {

// What a piece works on: it shares out the parts from `first` on, `each` to a member, and `own` holds this rank's data.
struct Share {
  int first = 0, each = 1;
  Place own = input;
  Parts of(int member, int members = 1) const { return {first + member * each, members * each}; }
};

// all_pairs.cc. Members from `owners` on own no part.
void all_pairs_reduce_scatter(Builder& plan, const Group& group, int owners, Share share, Place result);
void all_pairs_allgather(Builder& plan, const Group& group, int owners, Share share);
void all_pairs_alltoall(Builder& plan, const Group& group);

// rooted.cc
void direct_gather(Builder& plan, const Group& group, int root, Place own);
void direct_scatter(Builder& plan, const Group& group, int root);
void direct_reduce(Builder& plan, const Group& group, int root);

// radix.cc
struct Rounds {
  std::vector<int> radices;  // their product is the number of members that exchange
  int members = 1;
};
Rounds radix_rounds(int size, int radix);
void radix_allreduce(Builder& plan, const Group& group, int radix, Parts parts, Place own);

// circulant.cc
std::vector<int> circulant_skips(int size);  // 1, ..., p: each is half of the next, rounded up
void circulant_reduce_scatter(Builder& plan, const Group& group, Share share);
void circulant_allgather(Builder& plan, const Group& group, Share share);

// circulant_broadcast.cc: q parts
void circulant_broadcast(Builder& plan, const Group& group, int root);

// ring.cc
void ring_reduce_scatter(Builder& plan, const Group& group);
void ring_allgather(Builder& plan, const Group& group);

// halving.cc: as many parts as the largest power of two in p
void halving_allreduce(Builder& plan, const Group& group);

// trees.cc
void knomial_broadcast(Builder& plan, const Group& group, int root, int radix, Parts parts);
void tree_reduce(Builder& plan, const Group& group, int root);

// scan.cc
void doubling_scan(Builder& plan, const Group& group);
void doubling_exscan(Builder& plan, const Group& group);
void chain_scan(Builder& plan, const Group& group);
void chain_exscan(Builder& plan, const Group& group);

// dissemination.cc
void dissemination_barrier(Builder& plan, const Group& group, int radix);

// hierarchical.cc. The cluster has two levels or more.
inline constexpr int kFanOut = 8;  // of a broadcast below the top level
int hierarchical_parts(const Cluster& cluster);
void hierarchical_allreduce(Builder& plan, const Cluster& cluster, int rank);
void leader_allreduce(Builder& plan, const Cluster& cluster, int rank, int radix);
void hierarchical_broadcast(Builder& plan, const Cluster& cluster, int rank, int root);  // the top level's q parts
void leader_broadcast(Builder& plan, const Cluster& cluster, int rank, int root, int radix);
void leader_barrier(Builder& plan, const Cluster& cluster, int rank, int radix);

}  // namespace tutti::plan
