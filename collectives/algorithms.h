// The algorithms, as pieces that can be combined, and put inside levels.h. p is the size of the group, and q is
// ceil(log2 p).
#pragma once

#include <span>

#include "collectives/cost.h"
#include "collectives/plan.h"

namespace tutti::plan {

// What a piece works on: it shares out the parts from `first` on, `each` to a member. `own` holds this rank's data, and
// `result` gets what a reduction leaves on it.
struct Share {
  int first = 0, each = 1;
  Place own = input, result = output;
  Parts of(int member, int members = 1) const { return {first + member * each, members * each}; }
};

// all_pairs.cc. Members from `owners` on own no part.
void all_pairs_reduce_scatter(Builder& plan, const Group& group, int owners, Share share);
// The rank `holder`, if there is one, has every part already.
void all_pairs_allgather(Builder& plan, const Group& group, int owners, Share share, int holder = -1);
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
void ring_reduce_scatter(Builder& plan, const Group& group, Share share);
void ring_allgather(Builder& plan, const Group& group, Share share);
void chain_broadcast(Builder& plan, const Group& group, int root, Parts parts);
void chain_reduce(Builder& plan, const Group& group, int root, Share share);

// halving.cc: as many parts as the largest power of two in p
void halving_allreduce(Builder& plan, const Group& group, Share share);

// trees.cc
void knomial_broadcast(Builder& plan, const Group& group, int root, int radix, Parts parts);
void knomial_reduce(Builder& plan, const Group& group, int root, int radix, Share share);
void tree_reduce(Builder& plan, const Group& group, int root);

// scan.cc
void doubling_scan(Builder& plan, const Group& group);
void doubling_exscan(Builder& plan, const Group& group);
void chain_scan(Builder& plan, const Group& group);
void chain_exscan(Builder& plan, const Group& group);
void leader_scan(Builder& plan, const Cluster& cluster, int rank);  // or exscan

// dissemination.cc
void dissemination_barrier(Builder& plan, const Group& group, int radix);

// ordered.cc: reductions across hosts that keep rank order on any placement. `runs` are as Cluster::runs.
void ordered_allreduce(Builder& plan, const Cluster& cluster, int rank, const std::vector<int>& runs);
void ordered_reduce(Builder& plan, const Cluster& cluster, int rank, const std::vector<int>& runs);
void ordered_reduce_scatter(Builder& plan, const Cluster& cluster, int rank, const std::vector<int>& runs);

// exchange.cc: each part goes straight to its reader
void shifted_alltoall(Builder& plan, const Cluster& cluster, int rank);
void sliced_gather(Builder& plan, const Cluster& cluster, int rank);
void sliced_scatter(Builder& plan, const Cluster& cluster, int rank);

// pooled.cc: a host's parts travel in one message. `counts` are those of a v form, or empty.
void pooled_allgather(Builder& plan, const Cluster& cluster, int rank, int radix, std::span<const size_t> counts);
void pooled_alltoall(Builder& plan, const Cluster& cluster, int rank, int radix);
void pooled_gather(Builder& plan, const Cluster& cluster, int rank, int radix);
void pooled_scatter(Builder& plan, const Cluster& cluster, int rank, int radix);

}  // namespace tutti::plan
