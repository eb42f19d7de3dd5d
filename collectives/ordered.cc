// Reductions across hosts in rank order, wherever the ranks lie. Each run of ranks on one host is reduced there, and
// each host then reduces its share of all the runs. A step there reads links of both kinds, so there are no slices.
#include "collectives/levels.h"

namespace tutti::plan {
namespace {

// Leaves each cell with its owner, in `result`.
void reduce_runs(Builder& plan, const Cluster& cluster, int rank, const Levels& levels, const std::vector<int>& starts,
                 Place result) {
  const int lanes = plan.cut().lanes, hosts = cluster.host_count(), host = cluster.hosts.domain_of[rank];
  const auto length = [&](size_t run) { return starts[run + 1] - starts[run]; };
  const auto reducer = [&](size_t run, int lane) { return starts[run] + lane % length(run); };
  const size_t mine = std::ranges::upper_bound(starts, rank) - starts.begin() - 1;
  const Place sum = length(mine) > 1 ? plan.accumulator() : input;

  for (int lane = 0; lane < lanes; ++lane)
    if (reducer(mine, lane) != rank) plan.send({lane * hosts, hosts}, input, reducer(mine, lane));
  for (int lane = rank - starts[mine]; lane < lanes; lane += length(mine)) {
    std::vector<Place> operands;
    for (int member = starts[mine]; member < starts[mine + 1]; ++member)
      operands.push_back(member == rank ? input : from(member));
    if (operands.size() > 1) plan.reduce({lane * hosts, hosts}, std::move(operands), sum);
    for (int distance = 1; distance <= hosts; ++distance) {
      const int other = (host + distance) % hosts;
      if (levels.owner(other, lane) != rank) plan.send({lane * hosts + other}, sum, levels.owner(other, lane));
    }
  }
  if (!levels.top()) return;
  std::vector<Place> operands;
  for (size_t run = 0; run + 1 < starts.size(); ++run) {
    const int holder = reducer(run, levels.lane());
    operands.push_back(holder == rank ? sum : from(holder, length(run) > 1));
  }
  plan.reduce({levels.lane() * hosts + host}, std::move(operands), result);
}

}  // namespace

void ordered_allreduce(Builder& plan, const Cluster& cluster, int rank, const std::vector<int>& runs) {
  Levels levels(plan, cluster, rank);
  const int hosts = cluster.host_count();
  plan.in_cells(levels.stripes(), [&] {
    reduce_runs(plan, cluster, rank, levels, runs, output);
    if (levels.top()) all_pairs_allgather(plan, *levels.top(), hosts, {levels.lane() * hosts, 1, output});
    levels.spread(hosts);
  });
}

// The root's host has no share, so that only the result enters it.
void ordered_reduce(Builder& plan, const Cluster& cluster, int rank, const std::vector<int>& runs) {
  const Levels levels(plan, cluster, rank);
  const int hosts = cluster.host_count(), root = plan.call().root;
  plan.in_cells(levels.stripes(levels.root_domain()), [&] {
    reduce_runs(plan, cluster, rank, levels, runs, from(root));
    for (int cell = 0; rank == root && cell < plan.cut().lanes * hosts; ++cell)
      plan.receive({cell}, levels.owner(cell % hosts, cell / hosts));
  });
}

void ordered_reduce_scatter(Builder& plan, const Cluster& cluster, int rank, const std::vector<int>& runs) {
  Levels levels(plan, cluster, rank);
  const Cells cells = levels.rank_parts();
  plan.in_cells(cells, [&] { reduce_runs(plan, cluster, rank, levels, runs, plan.accumulator()); });
  levels.hand_out(cells);
}

}  // namespace tutti::plan
