// Algorithms that follow the cluster's levels, so that data crosses between caches, NUMA nodes, packages and hosts as
// seldom as it can. A domain may hold any ranks, and domains of one level may differ in size.
//
// At each level a rank belongs to a team, which has one rank from each member of its domain, or it has dropped out.
#include <span>

#include "collectives/algorithms.h"

namespace tutti::plan {
namespace {

using Path = std::vector<int>;  // a member's place in its domain, for each level

// The rank that a path leads to, from a member of a domain of `level`.
int follow(const Cluster& cluster, size_t level, int member, const Path& path) {
  while (level-- > 0) member = cluster.levels[level].domains[member][path[level]];
  return member;
}

// A rank's teams, from the innermost, for as long as it is among the first `slices` of each. The last of a full list is
// across the outermost domains. Its team-mates have its own places at the levels below.
std::vector<Group> teams_of(const Cluster& cluster, int rank, int (*slices)(const Level&)) {
  std::vector<Group> teams;
  Path path;
  for (int member = rank; const Level& level : cluster.levels) {
    const std::vector<int>& domain = level.domains[level.domain_of[member]];
    std::vector<int> ranks;
    ranks.reserve(domain.size());
    for (const int other : domain) ranks.push_back(follow(cluster, path.size(), other, path));
    path.push_back(level.place_of[member]);
    teams.emplace_back(path.back(), std::move(ranks));
    if (path.back() >= slices(level)) break;
    member = level.domain_of[member];
  }
  return teams;
}

int one_slice(const Level& /*level*/) { return 1; }
int most_slices(const Level& level) { return level.smallest; }

// Reduce-scatter in each team on the way up, `across` at the top, and allgather on the way down.
template <class Across>
void allreduce_in_levels(Builder& plan, const Cluster& cluster, int rank, int (*slices)(const Level&), int parts,
                         Across across) {
  const std::vector<Group> teams = teams_of(cluster, rank, slices);
  std::vector<Share> shares;
  Share mine{0, parts};
  for (size_t level = 0; level < std::min(teams.size(), cluster.levels.size() - 1); ++level) {
    const int owners = slices(cluster.levels[level]);
    mine.each /= owners;
    shares.push_back({mine.first, mine.each, output});
    if (teams[level].size() > 1 || level == 0)
      all_pairs_reduce_scatter(plan, teams[level], owners, mine, plan.accumulator());
    mine = {mine.of(teams[level].me()).first, mine.each, plan.accumulator()};
  }
  if (teams.size() == cluster.levels.size()) across(teams.back(), Share{mine.first, 1, mine.own});
  for (size_t level = shares.size(); level-- > 0;)
    all_pairs_allgather(plan, teams[level], slices(cluster.levels[level]), shares[level]);
}

// A domain's leader is its first rank, but the root leads those that it is in. Each leader's sends are one step, so
// that on a host it writes a block once for all who follow it.
template <class Across>
void broadcast_in_levels(Builder& plan, const Cluster& cluster, int rank, int root, int parts, Across across) {
  std::vector<std::pair<Group, int>> teams;  // with the place of the leader
  const Path firsts(cluster.levels.size());
  for (int member = rank, origin = root; const Level& level : cluster.levels) {
    const int domain = level.domain_of[member];
    std::vector<int> ranks;
    for (const int other : level.domains[domain])
      ranks.push_back(other == origin ? root : follow(cluster, teams.size(), other, firsts));
    const int leader = domain == level.domain_of[origin] ? level.place_of[origin] : 0;
    teams.emplace_back(Group(level.place_of[member], std::move(ranks)), leader);
    if (level.place_of[member] != leader) break;
    member = domain, origin = level.domain_of[origin];
  }
  if (teams.size() == cluster.levels.size()) {
    across(teams.back().first, teams.back().second);
    teams.pop_back();
  }
  for (int part = 0; part < parts; ++part)
    for (auto team = teams.rbegin(); team != teams.rend(); ++team)
      knomial_broadcast(plan, team->first, team->second, kFanOut, {part});
}

}  // namespace

// Each level cuts its share into as many slices as its smallest domain has members.
void hierarchical_allreduce(Builder& plan, const Cluster& cluster, int rank) {
  allreduce_in_levels(plan, cluster, rank, most_slices, hierarchical_parts(cluster),
                      [&](const Group& top, Share slice) {
                        circulant_reduce_scatter(plan, top, slice);
                        circulant_allgather(plan, top, slice);
                      });
}

int hierarchical_parts(const Cluster& cluster) {
  int parts = 1;
  for (const Level& level : cluster.levels) parts *= level.smallest;
  return parts;
}

// The same with one slice, and the fewest rounds at the top.
void leader_allreduce(Builder& plan, const Cluster& cluster, int rank, int radix) {
  allreduce_in_levels(plan, cluster, rank, one_slice, 1,
                      [&](const Group& top, Share slice) { radix_allreduce(plan, top, radix, {}, slice.own); });
}

void hierarchical_broadcast(Builder& plan, const Cluster& cluster, int rank, int root) {
  broadcast_in_levels(plan, cluster, rank, root, ceil_log(cluster.levels.back().largest),
                      [&](const Group& top, int origin) { circulant_broadcast(plan, top, origin); });
}

void leader_broadcast(Builder& plan, const Cluster& cluster, int rank, int root, int radix) {
  broadcast_in_levels(plan, cluster, rank, root, 1,
                      [&](const Group& top, int origin) { knomial_broadcast(plan, top, origin, radix, {}); });
}

void leader_barrier(Builder& plan, const Cluster& cluster, int rank, int radix) {
  const std::vector<Group> teams = teams_of(cluster, rank, one_slice);
  const auto led = std::span(teams).first(teams.size() - 1);
  for (const Group& team : led)
    for (int member = 1; member < team.size(); ++member) plan.await(team.rank(member));
  if (teams.size() == cluster.levels.size()) {
    dissemination_barrier(plan, teams.back(), radix);
  } else {
    plan.signal(teams.back().rank(0));
    plan.await(teams.back().rank(0));
  }
  for (auto team = led.rbegin(); team != led.rend(); ++team)
    for (int member = 1; member < team->size(); ++member) plan.signal(team->rank(member));
}

}  // namespace tutti::plan
