// Every algorithm with its cost. Of two that cost the same, the earlier is chosen.
#include "collectives/estimates.h"
#include "collectives/levels.h"

namespace tutti::plan {
namespace {

using enum Collective;

// The two columns of the table below.
#define COST(formula) [](const Terms& t) { return formula; }
#define ACROSS_HOSTS(formula) COST(t.cluster.networked() ? (formula) : Estimate{.possible = false})
#define STEPS(...)                                                                                         \
  [](Builder& plan, [[maybe_unused]] const Problem& problem, const Group& all) {                           \
    [[maybe_unused]] const int p = all.size(), k = problem.radix, root = problem.call.root, me = all.me(); \
    [[maybe_unused]] const Cluster& cluster = problem.cluster;                                             \
    __VA_ARGS__;                                                                                           \
  }
// Steps that run among the ranks of a lane, `top`, on that lane's `share`.
#define IN_LEVELS(call, ...)              \
  STEPS(Levels levels(plan, cluster, me); \
        levels.call([&](const Group& top, [[maybe_unused]] Share share) { __VA_ARGS__; }))
#define POOLED_SCATTER(rotated, ...)                                                                                  \
  STEPS(Levels(plan, cluster, me).pooled_reduce_scatter(problem.counts, rotated, [&](const Group& top, Share share) { \
    __VA_ARGS__;                                                                                                      \
  }))
#define RUNS (problem.reproducible ? cluster.subtrees : cluster.runs)

// clang-format off
constexpr std::array kAlgorithms{
  Algorithm{barrier, "dissemination", true,
            COST(dissemination(t, t.link, t.p)),
            STEPS(dissemination_barrier(plan, all, k))},
  Algorithm{barrier, "leaders", true,
            COST(with_leaders(t, false, dissemination)),
            IN_LEVELS(barrier, dissemination_barrier(plan, top, k))},

  Algorithm{broadcast, "knomial", true,
            COST(knomial(t, t.link, t.p)),
            STEPS(knomial_broadcast(plan, all, root, k, {}))},
  Algorithm{broadcast, "circulant", false,
            COST(pipelined(t, t.link, t.p)),
            STEPS(circulant_broadcast(plan, all, root))},
  Algorithm{broadcast, "leaders", true,
            COST(down_levels(t, knomial)),
            STEPS(broadcast_from_root(plan, cluster, me, [&](const Group& top, int origin) {
              knomial_broadcast(plan, top, origin, k, {}); }))},
  Algorithm{broadcast, "hierarchical", false,
            COST(down_levels(t, pipelined)),
            STEPS(broadcast_from_root(plan, cluster, me, [&](const Group& top, int origin) {
              circulant_broadcast(plan, top, origin); }))},
  Algorithm{broadcast, "host_chain", false,
            ACROSS_HOSTS(host_chain(t)),
            IN_LEVELS(broadcast, chain_broadcast(plan, top, levels.root_domain(), share.of(0)))},

  Algorithm{allreduce, "one_shot", false,
            COST(with_peers(t.p - 1, exchange(t, t.link, t.p, t.p, t.n))),
            STEPS(radix_allreduce(plan, all, p, {}, input))},
  Algorithm{allreduce, "radix", true,
            COST(exchange(t, t.link, t.p, t.k, t.n)),
            STEPS(radix_allreduce(plan, all, k, {}, input))},
  Algorithm{allreduce, "two_shot", false,
            COST(all_pairs(t, 2, true)),
            STEPS(all_pairs_reduce_scatter(plan, all, p, {}), all_pairs_allgather(plan, all, p, {0, 1, output}))},
  Algorithm{allreduce, "circulant", false,
            COST(circulant(t, t.link, t.p, t.n, true, true)),
            STEPS(circulant_reduce_scatter(plan, all, {}), circulant_allgather(plan, all, {}))},
  Algorithm{allreduce, "ring", false,
            COST(ring(t, true, true)),
            STEPS(ring_reduce_scatter(plan, all, {}), ring_allgather(plan, all, {}))},
  Algorithm{allreduce, "halving", false,
            COST(halving(t, t.link, t.p, t.n)),
            STEPS(halving_allreduce(plan, all, {}))},
  Algorithm{allreduce, "tree", true,
            COST(then(tree(t), knomial(t, t.link, t.p))),
            STEPS(tree_reduce(plan, all, 0), knomial_broadcast(plan, all, 0, k, {}))},
  Algorithm{allreduce, "leaders", true,
            COST(with_leaders(t, true, exchange_of_partials)),
            IN_LEVELS(allreduce, radix_allreduce(plan, top, k, {}, share.own))},
  Algorithm{allreduce, "hierarchical", false,
            COST(hierarchical(t)),
            IN_LEVELS(allreduce, circulant_reduce_scatter(plan, top, share), circulant_allgather(plan, top, share))},
  Algorithm{allreduce, "host_pairs", false,
            ACROSS_HOSTS(host_pairs(t)),
            IN_LEVELS(allreduce, all_pairs_reduce_scatter(plan, top, top.size(), share),
                      all_pairs_allgather(plan, top, top.size(), {share.first, 1, output}))},
  Algorithm{allreduce, "host_ring", false,
            ACROSS_HOSTS(host_ring(t)),
            IN_LEVELS(allreduce, ring_reduce_scatter(plan, top, share), ring_allgather(plan, top, share))},
  Algorithm{allreduce, "host_halving", false,
            ACROSS_HOSTS(host_halving(t)),
            IN_LEVELS(allreduce, halving_allreduce(plan, top, share))},
  Algorithm{allreduce, "host_runs", false,
            ACROSS_HOSTS(host_runs(t)),
            STEPS(ordered_allreduce(plan, cluster, me, RUNS))},

  Algorithm{reduce, "direct", false,
            COST(rooted(t, t.n, t.n)),
            STEPS(direct_reduce(plan, all, root))},
  Algorithm{reduce, "two_shot", false,
            COST(all_pairs(t, 2, true)),
            STEPS(const Place sum = me == root ? output : Place{Buffer::scratch};
                  all_pairs_reduce_scatter(plan, all, p, {.result = sum}), direct_gather(plan, all, root, sum))},
  Algorithm{reduce, "tree", false,
            COST(tree(t)),
            STEPS(tree_reduce(plan, all, root))},
  Algorithm{reduce, "leaders", true,
            ACROSS_HOSTS(leader_reduce(t)),
            IN_LEVELS(reduce, knomial_reduce(plan, top, levels.root_domain(), k, share))},
  Algorithm{reduce, "host_chain", false,
            ACROSS_HOSTS(host_chain(t)),
            IN_LEVELS(reduce, chain_reduce(plan, top, levels.root_domain(), share))},
  Algorithm{reduce, "host_runs", false,
            ACROSS_HOSTS(host_runs(t)),
            STEPS(ordered_reduce(plan, cluster, me, RUNS))},

  Algorithm{reduce_scatter, "all_pairs", false,
            COST(all_pairs(t, 1, true)),
            STEPS(all_pairs_reduce_scatter(plan, all, p, {}))},
  Algorithm{reduce_scatter, "circulant", false,
            COST(in_one_block(t, circulant(t, t.link, t.p, t.n, true, false))),
            STEPS(circulant_reduce_scatter(plan, all, {}))},
  Algorithm{reduce_scatter, "ring", false,
            COST(ring(t, true, false)),
            STEPS(ring_reduce_scatter(plan, all, {}))},
  Algorithm{reduce_scatter, "pooled", false,
            ACROSS_HOSTS(pooled_reduction(t, true)),
            POOLED_SCATTER(false, all_pairs_reduce_scatter(plan, top, top.size(), share))},
  Algorithm{reduce_scatter, "pooled_circulant", false,
            ACROSS_HOSTS(pooled_reduction(t, false)),
            POOLED_SCATTER(true, circulant_reduce_scatter(plan, top, share))},
  Algorithm{reduce_scatter, "host_pairs", false,
            ACROSS_HOSTS(host_pairs(t)),
            IN_LEVELS(reduce_scatter, all_pairs_reduce_scatter(plan, top, top.size(), share))},
  Algorithm{reduce_scatter, "host_ring", false,
            ACROSS_HOSTS(host_ring(t)),
            IN_LEVELS(reduce_scatter, ring_reduce_scatter(plan, top, share))},
  Algorithm{reduce_scatter, "host_runs", false,
            ACROSS_HOSTS(host_runs(t)),
            STEPS(ordered_reduce_scatter(plan, cluster, me, RUNS))},

  Algorithm{scan, "doubling", false,
            COST(doubling(t, t.q)),
            STEPS(doubling_scan(plan, all))},
  Algorithm{scan, "chain", false,
            COST(chain(t, t.p)),
            STEPS(chain_scan(plan, all))},
  Algorithm{scan, "leaders", false,
            ACROSS_HOSTS(leader_prefixes(t)),
            STEPS(leader_scan(plan, cluster, me))},
  Algorithm{exscan, "doubling", false,
            COST(doubling(t, 1 + ceil_log(t.p - 1))),
            STEPS(doubling_exscan(plan, all))},
  Algorithm{exscan, "chain", false,
            COST(chain(t, t.p - 1)),
            STEPS(chain_exscan(plan, all))},
  Algorithm{exscan, "leaders", false,
            ACROSS_HOSTS(leader_prefixes(t)),
            STEPS(leader_scan(plan, cluster, me))},

  Algorithm{allgather, "all_pairs", false,
            COST(all_pairs(t, 1, false)),
            STEPS(all_pairs_allgather(plan, all, p, {}))},
  Algorithm{allgather, "circulant", false,
            COST(in_one_block(t, circulant(t, t.link, t.p, t.n, false, true))),
            STEPS(plan.copy({me}, input, output), circulant_allgather(plan, all, {}))},
  Algorithm{allgather, "ring", false,
            COST(ring(t, false, true)),
            STEPS(plan.copy({me}, input, output), ring_allgather(plan, all, {}))},
  Algorithm{allgather, "pooled", true,
            ACROSS_HOSTS(pooled_parts(t)),
            STEPS(pooled_allgather(plan, cluster, me, k, problem.counts))},
  Algorithm{allgather, "host_ring", false,
            ACROSS_HOSTS(host_ring(t)),
            IN_LEVELS(allgather, ring_allgather(plan, top, share))},

  Algorithm{alltoall, "all_pairs", false,
            COST(all_pairs(t, 1, false)),
            STEPS(all_pairs_alltoall(plan, all))},
  Algorithm{alltoall, "pooled", true,
            ACROSS_HOSTS(pooled_pairs(t)),
            STEPS(pooled_alltoall(plan, cluster, me, k))},
  Algorithm{alltoall, "shifted", false,
            ACROSS_HOSTS(shifted(t)),
            STEPS(shifted_alltoall(plan, cluster, me))},
  Algorithm{gather, "direct", false,
            COST(rooted(t, t.n / t.p, 0)),
            STEPS(direct_gather(plan, all, root, input))},
  Algorithm{gather, "pooled", true,
            ACROSS_HOSTS(pooled_parts(t)),
            STEPS(pooled_gather(plan, cluster, me, k))},
  Algorithm{gather, "sliced", false,
            ACROSS_HOSTS(sliced(t)),
            STEPS(sliced_gather(plan, cluster, me))},
  Algorithm{scatter, "direct", false,
            COST(rooted(t, t.n / t.p, 0)),
            STEPS(direct_scatter(plan, all, root))},
  Algorithm{scatter, "pooled", true,
            ACROSS_HOSTS(pooled_parts(t)),
            STEPS(pooled_scatter(plan, cluster, me, k))},
  Algorithm{scatter, "sliced", false,
            ACROSS_HOSTS(sliced(t)),
            STEPS(sliced_scatter(plan, cluster, me))},
  Algorithm{message, "direct", false,
            COST(one_message(t)),
            STEPS(me == root ? plan.send({}, input, problem.call.receiver) : plan.receive({}, root))},
};
// clang-format on

}  // namespace

std::span<const Algorithm> all_algorithms() { return kAlgorithms; }

}  // namespace tutti::plan
