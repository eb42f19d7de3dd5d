// Every algorithm with its cost. Of two that cost the same, the earlier is chosen.
#include <bit>
#include <cmath>

#include "collectives/algorithms.h"
#include "collectives/select.h"

namespace tutti::plan {
namespace {

using enum Collective;

// The symbols of the cost formulas.
struct Terms {
  explicit Terms(const Problem& problem)
      : cluster(problem.cluster),
        link(cluster.flat()),
        p(cluster.size),
        q(ceil_log(p)),
        k(problem.radix),
        // The sizes of a v form are not known to all, so it counts as large.
        n(static_cast<double>(problem.call.varied ? cluster.chunk : problem.call.count * problem.call.width()) *
          (problem.call.segmented() ? p : 1)),
        wide(n * (problem.call.widens() ? 2 : 1)),
        share(1 - 1.0 / p),
        one_block(!problem.call.varied && wide / p * (p - p / 2) <= static_cast<double>(cluster.chunk)) {}  // NOLINT

  // Blocks in which `bytes` travel.
  double blocks(double bytes) const { return std::max(1.0, std::ceil(bytes / static_cast<double>(cluster.chunk))); }
  double piece(double bytes) const { return bytes / blocks(bytes); }
  bool has_levels() const { return cluster.levels.size() > 1; }
  size_t top() const { return cluster.levels.size() - 1; }

  const Cluster& cluster;
  LinkCost link;
  int p, q, k;
  double n;      // bytes in the whole vector
  double wide;   // the same as a partial result
  double share;  // (p - 1) / p
  bool one_block;
};

Estimate all_pairs(const Terms& t, int rounds, bool reduces) {
  const double messages = rounds * (t.p - 1) * t.blocks(t.n / t.p);
  return {.cut = {t.p},
          .rounds = rounds,
          .seconds = t.link(rounds, messages, rounds * t.n * t.share, reduces ? t.n * t.share : 0),
          .peers = t.p - 1};
}

Estimate exchange(const Terms& t, const LinkCost& link, int size, int radix, double first_bytes) {
  const auto [radices, members] = radix_rounds(size, radix);
  const int spare_rounds = members < size ? 2 : 0, rounds = static_cast<int>(radices.size()) + spare_rounds;
  Estimate estimate{.rounds = rounds, .canonical = members == size, .ordered = members == size};
  double messages = spare_rounds, bytes = spare_rounds * t.n;
  for (size_t round = 0; round < radices.size(); ++round) {
    messages += radices[round] - 1;
    bytes += (radices[round] - 1) * (round == 0 && members == size ? first_bytes : t.wide);
    if (round + 1 < radices.size() && !std::has_single_bit(static_cast<unsigned>(radices[round])))
      estimate.canonical = false;
  }
  estimate.seconds = link(rounds, messages * t.blocks(t.wide), bytes, bytes);
  return estimate;
}

// One half, or both, of the circulant allreduce. A round's parts go in two messages if they wrap.
Estimate circulant(const Terms& t, const LinkCost& link, int size, double n, bool reduces, bool gathers) {
  const double wide = n * t.wide / std::max(t.n, 1.0), share = 1 - 1.0 / size;
  const int rounds = (reduces + gathers) * ceil_log(size);
  const double reduced = reduces ? n / 2 + wide * (share - 0.5) : 0;
  const double messages = (rounds + (size > 2 ? reduces + gathers : 0)) * t.blocks(wide / 2);
  return {.cut = {size, std::max(1, size / 2)},
          .rounds = rounds,
          .seconds = link(rounds, messages, reduced + (gathers ? n * share : 0), reduced),
          .canonical = size <= 2 || !reduces,
          .ordered = !reduces};
}

Estimate ring(const Terms& t, bool reduces, bool gathers) {
  constexpr int kMostTransfers = 1 << 15;  // a header numbers the transfers between two ranks in 16 bits
  const int rounds = (reduces + gathers) * (t.p - 1);
  const double reduced = reduces ? t.wide * t.share : 0;
  return {.cut = {t.p},
          .rounds = rounds,
          .seconds = t.link(rounds, rounds * t.blocks(t.wide / t.p), reduced + (gathers ? t.n * t.share : 0), reduced),
          .possible = t.p <= kMostTransfers,
          .canonical = t.p <= 2 || !reduces,
          .ordered = !reduces};
}

Estimate halving(const Terms& t) {
  const int parts = static_cast<int>(std::bit_floor(static_cast<unsigned>(t.p)));
  Estimate estimate = circulant(t, t.link, parts, t.n, true, true);
  estimate.canonical = estimate.ordered = true;
  for (auto rest = static_cast<unsigned>(t.p); !std::has_single_bit(rest);) {
    const unsigned team = std::bit_floor(rest), next = std::bit_floor(rest -= team), fan = team / next;
    estimate.rounds += 2;
    estimate.peers = std::max(estimate.peers, static_cast<int>(fan));
    estimate.seconds += t.link(2, 2.0 * fan, (t.n + t.wide) / team, t.wide / team);
  }
  return estimate;
}

// Of the root of a k-nomial tree.
int children(int size, int radix) {
  int64_t count = 0;
  for (int64_t unit = 1; unit < size; unit *= radix) count += std::min<int64_t>(radix - 1, (size - 1) / unit);
  return static_cast<int>(count);
}

// In shared memory, a block is written once for all of a rank's children.
Estimate knomial(const Terms& t, const LinkCost& link, int size) {
  const int rounds = ceil_log(size, t.k), sends = children(size, t.k), copies = t.cluster.hosts > 1 ? sends : 1;
  return {.rounds = rounds, .seconds = link(rounds, sends * t.blocks(t.n), copies * t.n), .stages = 1.0 * rounds};
}

Estimate pipelined(const Terms& t, const LinkCost& link, int size) {
  const int q = std::max(1, ceil_log(size));
  // The least of (m + q)(latency + n / m per byte) over m, with a message's overhead in place of its latency.
  const double fill = 2 * std::sqrt(q * link.overhead * t.n * link.per_byte);
  return {.cut = {q}, .rounds = 2 * q, .seconds = link(2 * q, 2 * q + t.blocks(t.n), t.n) + fill, .stages = 1.0 * q};
}

Estimate tree(const Terms& t) {
  const double bytes = 2 * t.wide + t.q * t.piece(t.wide);
  return {{}, t.q + 1, t.link(t.q + 1, t.q + 2 * t.blocks(t.wide), bytes, t.wide)};
}

Estimate doubling(const Terms& t, int rounds) {
  return {.rounds = rounds, .seconds = t.link(rounds, rounds * t.blocks(t.wide), rounds * t.wide, rounds * t.wide)};
}

// It fills as the pipelined broadcast does. Its order is from left to right, which is a scan's fixed one only for a
// pair.
Estimate chain(const Terms& t, int most_operands) {
  const int hops = t.p - 1;
  const double fill = 2 * std::sqrt(std::max(0, hops - 1) * t.link.overhead * t.wide * t.link.per_byte);
  return {.rounds = hops,
          .seconds = t.link(hops, hops - 1 + t.blocks(t.wide), t.wide, t.wide) + fill,
          .canonical = most_operands <= 2,
          .stages = 1.0 * hops};
}

Estimate dissemination(const Terms& t, const LinkCost& link, int size) {
  Estimate estimate = knomial(t, link, size);
  estimate.stages = 0;
  return estimate;
}

Estimate rooted(const Terms& t, double bytes, double reduced) {
  return {.rounds = 1,
          .seconds = t.link(1, (t.p - 1) * t.blocks(bytes), (t.p - 1) * bytes, (t.p - 1) * reduced),
          .peers = t.p - 1};
}

// The rest are for the algorithms that follow levels. `across` gives the cost at the top, to which each adds the
// others'.
template <class Across>
Estimate with_leaders(const Terms& t, bool reduces, Across across) {
  if (!t.has_levels()) return {.possible = false};
  Estimate estimate = across(t, t.cluster.within(t.top()), t.cluster.levels.back().largest);
  for (size_t level = 0; level < t.top(); ++level) {
    const int others = t.cluster.levels[level].largest - 1;
    estimate.rounds += 2;
    estimate.seconds +=
        t.cluster.within(level)(2, 2.0 * others * t.blocks(t.n), (others + 1) * t.n, reduces ? others * t.n : 0);
  }
  estimate.canonical = estimate.ordered = !reduces;
  return estimate;
}

Estimate exchange_of_partials(const Terms& t, const LinkCost& link, int size) {
  return exchange(t, link, size, t.k, t.wide);
}

// On a host the blocks flow through all levels at once, at the pace of the top.
template <class Across>
Estimate down_levels(const Terms& t, Across across) {
  if (!t.has_levels()) return {.possible = false};
  Estimate estimate = across(t, t.cluster.within(t.top()), t.cluster.levels.back().largest);
  for (size_t level = 0; level < t.top(); ++level) {
    const int size = t.cluster.levels[level].largest, rounds = ceil_log(size, kFanOut);
    estimate.rounds += rounds;
    estimate.seconds += t.cluster.within(level)(rounds, children(size, kFanOut), rounds * t.piece(t.n));
  }
  return estimate;
}

Estimate hierarchical(const Terms& t) {
  if (!t.has_levels()) return {.possible = false};
  const std::vector<Level>& levels = t.cluster.levels;
  const int parts = hierarchical_parts(t.cluster), slices = parts / levels.back().largest;
  const double blocks = t.blocks(t.n / levels[0].smallest);
  LinkCost top = t.cluster.within(t.top());
  if (t.cluster.hosts > 1) top.per_byte *= slices;  // they share a card
  Estimate estimate = circulant(t, top, levels.back().largest, t.n / slices, true, true);
  double slice = t.n;
  for (size_t level = 0; level < t.top(); ++level) {
    const int others = levels[level].largest - 1;
    slice /= levels[level].smallest;
    estimate.rounds += 2;
    estimate.seconds += t.cluster.within(level)(2, 2.0 * others * blocks, 2 * others * slice, others * slice);
  }
  estimate.cut = {parts, parts / levels[0].smallest};
  estimate.canonical = estimate.ordered = false;
  return estimate;
}

Estimate in_one_block(const Terms& t, Estimate estimate) {
  estimate.possible = t.one_block;
  return estimate;
}

Estimate with_peers(int peers, Estimate estimate) {
  estimate.peers = peers;
  return estimate;
}

Estimate then(Estimate first, const Estimate& second) {
  first.rounds += second.rounds;
  first.seconds += second.seconds;
  return first;
}

// The two columns of the table below.
#define COST(formula)          \
  [](const Problem& problem) { \
    const Terms t(problem);    \
    return formula;            \
  }
#define STEPS(...)                                                                                         \
  [](Builder& plan, [[maybe_unused]] const Problem& problem, const Group& all) {                           \
    [[maybe_unused]] const int p = all.size(), k = problem.radix, root = problem.call.root, me = all.me(); \
    [[maybe_unused]] const Cluster& cluster = problem.cluster;                                             \
    __VA_ARGS__;                                                                                           \
  }

// clang-format off
constexpr std::array kAlgorithms{
  Algorithm{barrier, "dissemination", true,
            COST(dissemination(t, t.link, t.p)),
            STEPS(dissemination_barrier(plan, all, k))},
  Algorithm{barrier, "leaders", true,
            COST(with_leaders(t, false, dissemination)),
            STEPS(leader_barrier(plan, cluster, me, k))},

  Algorithm{broadcast, "knomial", true,
            COST(knomial(t, t.link, t.p)),
            STEPS(knomial_broadcast(plan, all, root, k, {}))},
  Algorithm{broadcast, "circulant", false,
            COST(pipelined(t, t.link, t.p)),
            STEPS(circulant_broadcast(plan, all, root))},
  Algorithm{broadcast, "leaders", true,
            COST(down_levels(t, knomial)),
            STEPS(leader_broadcast(plan, cluster, me, root, k))},
  Algorithm{broadcast, "hierarchical", false,
            COST(down_levels(t, pipelined)),
            STEPS(hierarchical_broadcast(plan, cluster, me, root))},

  Algorithm{allreduce, "one_shot", false,
            COST(with_peers(t.p - 1, exchange(t, t.link, t.p, t.p, t.n))),
            STEPS(radix_allreduce(plan, all, p, {}, input))},
  Algorithm{allreduce, "radix", true,
            COST(exchange(t, t.link, t.p, t.k, t.n)),
            STEPS(radix_allreduce(plan, all, k, {}, input))},
  Algorithm{allreduce, "two_shot", false,
            COST(all_pairs(t, 2, true)),
            STEPS(all_pairs_reduce_scatter(plan, all, p, {}, output), all_pairs_allgather(plan, all, p, {0, 1, output}))},
  Algorithm{allreduce, "circulant", false,
            COST(circulant(t, t.link, t.p, t.n, true, true)),
            STEPS(circulant_reduce_scatter(plan, all, {}), circulant_allgather(plan, all, {}))},
  Algorithm{allreduce, "ring", false,
            COST(ring(t, true, true)),
            STEPS(ring_reduce_scatter(plan, all), ring_allgather(plan, all))},
  Algorithm{allreduce, "halving", false,
            COST(halving(t)),
            STEPS(halving_allreduce(plan, all))},
  Algorithm{allreduce, "tree", true,
            COST(then(tree(t), knomial(t, t.link, t.p))),
            STEPS(tree_reduce(plan, all, 0), knomial_broadcast(plan, all, 0, k, {}))},
  Algorithm{allreduce, "leaders", true,
            COST(with_leaders(t, true, exchange_of_partials)),
            STEPS(leader_allreduce(plan, cluster, me, k))},
  Algorithm{allreduce, "hierarchical", false,
            COST(hierarchical(t)),
            STEPS(hierarchical_allreduce(plan, cluster, me))},

  Algorithm{reduce, "direct", false,
            COST(rooted(t, t.n, t.n)),
            STEPS(direct_reduce(plan, all, root))},
  Algorithm{reduce, "two_shot", false,
            COST(all_pairs(t, 2, true)),
            STEPS(const Place sum = me == root ? output : Place{Buffer::scratch};
                  all_pairs_reduce_scatter(plan, all, p, {}, sum), direct_gather(plan, all, root, sum))},
  Algorithm{reduce, "tree", false,
            COST(tree(t)),
            STEPS(tree_reduce(plan, all, root))},

  Algorithm{reduce_scatter, "all_pairs", false,
            COST(all_pairs(t, 1, true)),
            STEPS(all_pairs_reduce_scatter(plan, all, p, {}, output))},
  Algorithm{reduce_scatter, "circulant", false,
            COST(in_one_block(t, circulant(t, t.link, t.p, t.n, true, false))),
            STEPS(circulant_reduce_scatter(plan, all, {}))},
  Algorithm{reduce_scatter, "ring", false,
            COST(ring(t, true, false)),
            STEPS(ring_reduce_scatter(plan, all))},

  Algorithm{scan, "doubling", false,
            COST(doubling(t, t.q)),
            STEPS(doubling_scan(plan, all))},
  Algorithm{scan, "chain", false,
            COST(chain(t, t.p)),
            STEPS(chain_scan(plan, all))},
  Algorithm{exscan, "doubling", false,
            COST(doubling(t, 1 + ceil_log(t.p - 1))),
            STEPS(doubling_exscan(plan, all))},
  Algorithm{exscan, "chain", false,
            COST(chain(t, t.p - 1)),
            STEPS(chain_exscan(plan, all))},

  Algorithm{allgather, "all_pairs", false,
            COST(all_pairs(t, 1, false)),
            STEPS(all_pairs_allgather(plan, all, p, {}))},
  Algorithm{allgather, "circulant", false,
            COST(in_one_block(t, circulant(t, t.link, t.p, t.n, false, true))),
            STEPS(plan.copy({me}, input, output), circulant_allgather(plan, all, {}))},
  Algorithm{allgather, "ring", false,
            COST(ring(t, false, true)),
            STEPS(plan.copy({me}, input, output), ring_allgather(plan, all))},

  Algorithm{alltoall, "all_pairs", false,
            COST(all_pairs(t, 1, false)),
            STEPS(all_pairs_alltoall(plan, all))},
  Algorithm{gather, "direct", false,
            COST(rooted(t, t.n / t.p, 0)),
            STEPS(direct_gather(plan, all, root, input))},
  Algorithm{scatter, "direct", false,
            COST(rooted(t, t.n / t.p, 0)),
            STEPS(direct_scatter(plan, all, root))},
  Algorithm{message, "direct", false,
            COST(knomial(t, t.link, 2)),
            STEPS(me == root ? plan.send({}, input, problem.call.receiver) : plan.receive({}, root))},
};
// clang-format on

}  // namespace

std::span<const Algorithm> all_algorithms() { return kAlgorithms; }

}  // namespace tutti::plan
