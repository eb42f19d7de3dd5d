// Algorithms in two levels, so that data crosses between hosts once. Hosts may hold any ranks, in unequal numbers.
#include "collectives/algorithms.h"

namespace tutti::plan {
namespace {

struct Seat {
  int host, index;
};

Seat seat_of(const Cluster& cluster, int rank) {
  for (int host = 0;; ++host) {
    const auto& ranks = cluster.hosts[host];
    if (const auto at = std::ranges::find(ranks, rank); at != ranks.end())
      return {host, static_cast<int>(at - ranks.begin())};
  }
}

Group neighbours(const Cluster& cluster, Seat seat) { return {seat.index, cluster.hosts[seat.host]}; }

// The ranks that have this one's index on their hosts.
Group counterparts(const Cluster& cluster, Seat seat) {
  std::vector<int> ranks;
  ranks.reserve(cluster.hosts.size());
  for (const auto& host : cluster.hosts) ranks.push_back(host[seat.index]);
  return {seat.host, std::move(ranks)};
}

// Each host's leader is its first rank, but the root leads its own host.
template <class AcrossHosts>
void broadcast_in_levels(Builder& plan, const Cluster& cluster, int rank, int root, int parts, int local_radix,
                         AcrossHosts across) {
  const Seat seat = seat_of(cluster, rank), origin = seat_of(cluster, root);
  const int leader = seat.host == origin.host ? origin.index : 0;
  if (seat.index == leader) {
    std::vector<int> leaders;
    leaders.reserve(cluster.hosts.size());
    for (const auto& host : cluster.hosts) leaders.push_back(host[0]);
    leaders[origin.host] = root;
    across(Group(seat.host, std::move(leaders)), origin.host);
  }
  for (int part = 0; part < parts; ++part)
    knomial_broadcast(plan, neighbours(cluster, seat), leader, local_radix, {part});
}

}  // namespace

// Reduce-scatter on the host, into as many slices as the smallest host has ranks; each slice's owners then reduce it
// across hosts, and share it out at home.
void hierarchical_allreduce(Builder& plan, const Cluster& cluster, int rank) {
  const Seat seat = seat_of(cluster, rank);
  const Group host = neighbours(cluster, seat);
  const int slices = cluster.smallest_host, hosts = cluster.host_count();
  all_pairs_reduce_scatter(plan, host, slices, {0, hosts}, plan.accumulator());
  if (seat.index < slices) {
    const Group owners = counterparts(cluster, seat);
    const Share slice{seat.index * hosts, 1, plan.accumulator()};
    circulant_reduce_scatter(plan, owners, slice);
    circulant_allgather(plan, owners, slice);
  }
  all_pairs_allgather(plan, host, slices, {0, hosts, output});
}

// The same with one slice, and the fewest rounds between hosts.
void leader_allreduce(Builder& plan, const Cluster& cluster, int rank, int radix) {
  const Seat seat = seat_of(cluster, rank);
  const Group host = neighbours(cluster, seat);
  all_pairs_reduce_scatter(plan, host, 1, {}, plan.accumulator());
  if (seat.index == 0) radix_allreduce(plan, counterparts(cluster, seat), radix, {}, plan.accumulator());
  all_pairs_allgather(plan, host, 1, {0, 1, output});
}

void hierarchical_broadcast(Builder& plan, const Cluster& cluster, int rank, int root) {
  broadcast_in_levels(plan, cluster, rank, root, ceil_log(cluster.host_count()), 2,
                      [&](const Group& leaders, int origin) { circulant_broadcast(plan, leaders, origin); });
}

void leader_broadcast(Builder& plan, const Cluster& cluster, int rank, int root, int radix) {
  broadcast_in_levels(plan, cluster, rank, root, 1, radix,
                      [&](const Group& leaders, int origin) { knomial_broadcast(plan, leaders, origin, radix, {}); });
}

void leader_barrier(Builder& plan, const Cluster& cluster, int rank, int radix) {
  const Seat seat = seat_of(cluster, rank);
  const Group host = neighbours(cluster, seat);
  if (seat.index != 0) {
    plan.signal(host.rank(0));
    return plan.await(host.rank(0));
  }
  for (int member = 1; member < host.size(); ++member) plan.await(host.rank(member));
  dissemination_barrier(plan, counterparts(cluster, seat), radix);
  for (int member = 1; member < host.size(); ++member) plan.signal(host.rank(member));
}

}  // namespace tutti::plan
