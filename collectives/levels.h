// Puts any algorithm inside the cluster's levels, so that data crosses between caches, NUMA nodes, packages and hosts
// as seldom as it can. A domain may hold any ranks, and domains of one level may differ in size.
//
// The data is shared out among Cut::lanes lanes. In each outermost domain, which on a network is a host, one rank has
// each lane. Data goes up the levels to those ranks, a flat algorithm runs among the ranks of each lane, and the result
// comes down again, all as one pipeline.
#pragma once

#include <functional>

#include "collectives/algorithms.h"

namespace tutti::plan {

// The fewest lanes, of at least `wanted`, that the levels allow; or the most.
int lanes_for(const Cluster& cluster, int wanted);

// The algorithm at the top. It gets a lane's ranks, and that lane's run of the parts.
using Across = std::function<void(const Group&, Share)>;

class Levels {
 public:
  Levels(Builder& plan, const Cluster& cluster, int rank);

  // These are for one vector, of Cut::parts parts.
  void allreduce(const Across& across);
  void reduce(const Across& across);  // which leaves its result on the member `root_domain()`
  void broadcast(const Across& across);
  void barrier(const Across& across);
  // In these, a member of the top has its host's parts. `counts` are as in pooled_allgather().
  void reduce_scatter(const Across& across);
  // If `rotated`, each host counts the members from itself, which keeps the runs of a circulant algorithm in one piece.
  void pooled_reduce_scatter(std::span<const size_t> counts, bool rotated, const Across& across);
  void allgather(const Across& across);

  int root_domain() const;
  int owner(int domain, int lane) const;
  // Cell lane * domains + domain is that domain's part of the lane: of a vector in stripes, or of its ranks' parts.
  Cells stripes(int ownerless = -1) const;
  Cells rank_parts(int first_host = 0) const;

  // The halves of the calls above, for an algorithm that brings data to the lanes in a way of its own.
  const Group* top() const { return teams_.size() == cluster_.levels.size() ? &teams_.back() : nullptr; }
  int lane() const { return lane_; }
  void spread(int each, int holder = -1);                 // `each` parts or cells are a lane's
  void hand_out(const Cells& cells, int first_host = 0);  // from the accumulator, each rank's part to that rank

 private:
  Share gather(int each, Place own);
  int domains() const { return cluster_.levels.back().largest; }
  size_t inner_levels() const { return std::min(teams_.size(), cluster_.levels.size() - 1); }
  template <class Steps>
  void on_vector(Steps steps);

  Builder& plan_;
  const Cluster& cluster_;
  const int rank_;
  std::vector<int> owners_;   // by level: how many of a domain's members share its lanes out
  std::vector<Group> teams_;  // from the innermost, for as long as this rank is among the owners
  int lane_ = 0;              // if it reaches the top
};

// With one lane, which the root has. Below the top it is a k-nomial tree.
inline constexpr int kFanOut = 8;
void broadcast_from_root(Builder& plan, const Cluster& cluster, int rank,
                         const std::function<void(const Group&, int root)>& across);

}  // namespace tutti::plan
