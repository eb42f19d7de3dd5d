// The costs of the algorithms that ignore levels.
#include "collectives/estimates.h"

#include <bit>

namespace tutti::plan {

Terms::Terms(const Problem& problem)
    : call(problem.call),
      cluster(problem.cluster),
      remote(problem.remote ? *problem.remote : cluster.remote),
      link(flat()),
      p(cluster.size),
      q(ceil_log(p)),
      h(cluster.host_count()),
      k(problem.radix),
      reproducible(problem.reproducible),
      sized(!call.varied || (cluster.networked() && !problem.counts.empty())),
      block(network_block(remote, cluster.chunks.remote)),
      chunk(cluster.networked() ? std::min(block, cluster.chunks.local) : cluster.chunks.local),
      part(static_cast<double>(sized ? call.count * call.width() : cluster.chunks.local)),
      n(part * (call.segmented() ? p : 1)),
      heaviest(part * cluster.hosts.largest),
      lightest(part * cluster.hosts.smallest),
      share(1 - 1.0 / p) {
  if (call.varied && sized) {
    std::vector<double> by_host(h);
    for (int rank = 0; rank < p; ++rank) {
      const auto bytes = static_cast<double>(problem.counts[rank] * call.width());
      by_host[cluster.hosts.domain_of[rank]] += bytes;
      n += bytes, part = std::max(part, bytes);
    }
    heaviest = std::ranges::max(by_host), lightest = std::ranges::min(by_host);
  }
  widening = call.widens() ? 2 : 1;
  wide = n * widening;
  one_block = !call.varied && wide / p * (p - p / 2) <= static_cast<double>(cluster.chunks.local);  // NOLINT
}

LinkCost Terms::within(size_t level) const {
  const LinkCost& local = cluster.local;
  if (cluster.networked() && level == top()) return port(1);
  if (level == 0) return local;
  return {2 * local.latency, 2 * local.overhead, 2 * local.per_byte, local.per_reduced_byte};
}

LinkCost Terms::flat() const {
  if (cluster.networked()) return port(cluster.hosts.largest);
  LinkCost shared = within(has_levels());
  if (has_levels()) {
    const double queue = 1 + cluster.size / 16.0 / cluster.levels.back().largest;
    shared.latency *= queue, shared.overhead *= queue;
  }
  return shared;
}

LinkCost Terms::port(int ranks) const {
  // Their messages are made side by side, but contend for the card and the kernel.
  const double queued = (std::sqrt(ranks) - 1) * remote.overhead + ranks * kFraming * remote.per_byte;
  return {remote.latency + queued, remote.overhead + queued, remote.per_byte * ranks, remote.per_reduced_byte};
}

double Terms::unpaced(double bytes) const {
  constexpr double kLoss = 1.12;
  return h > 2 && bytes > window_bytes(remote) ? kLoss * bytes : bytes;
}

// It fills sooner with small blocks, and pays for each: the two costs are equal at the best size.
size_t Terms::pipeline_block(double bytes, double fill, double messages) const {
  const double best = fill > 0 ? bytes / std::sqrt(fill / (2 * messages * remote.overhead)) : HUGE_VAL;
  if (!(best < static_cast<double>(block))) return block;
  return std::min(block, std::max(std::bit_ceil(static_cast<size_t>(best)), kLeastChunk));
}

Estimate all_pairs(const Terms& t, int rounds, bool reduces) {
  const double messages = rounds * (t.p - 1) * t.blocks(t.n / t.p), bytes = t.unpaced(rounds * t.n * t.share);
  return {.cut = {t.p},
          .rounds = rounds,
          .seconds = t.link(rounds, messages, bytes, reduces ? t.n * t.share : 0),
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
          .seconds = link(rounds, messages, t.unpaced(reduced + (gathers ? n * share : 0)), reduced),
          .canonical = size <= 2 || !reduces,
          .ordered = !reduces,
          .order = gathers ? Order::by_position : Order::own};
}

Estimate ring(const Terms& t, bool reduces, bool gathers) {
  const int rounds = (reduces + gathers) * (t.p - 1);
  const double reduced = reduces ? t.wide * t.share : 0;
  return {.cut = {.parts = t.p, .stripes = t.cluster.networked() && !t.call.segmented() ? t.p : 1},
          .rounds = rounds,
          .seconds = t.link(rounds, rounds * t.blocks(t.wide / t.p), reduced + (gathers ? t.n * t.share : 0), reduced),
          .possible = t.p <= kMostTransfers,
          .canonical = t.p <= 2 || !reduces,
          .ordered = !reduces};
}

Estimate halving(const Terms& t, const LinkCost& link, int size, double n) {
  const int parts = static_cast<int>(std::bit_floor(static_cast<unsigned>(size)));
  const double wide = n * t.wide / std::max(t.n, 1.0);
  Estimate estimate = circulant(t, link, parts, n, true, true);
  estimate.canonical = estimate.ordered = true;
  estimate.order = Order::own;
  for (auto rest = static_cast<unsigned>(size); !std::has_single_bit(rest);) {
    const unsigned team = std::bit_floor(rest), next = std::bit_floor(rest -= team), fan = team / next;
    estimate.rounds += 2;
    estimate.peers = std::max(estimate.peers, static_cast<int>(fan));
    estimate.seconds += link(2, 2.0 * fan, (n + wide) / team, wide / team);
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
  const int rounds = ceil_log(size, t.k), sends = children(size, t.k), copies = t.cluster.networked() ? sends : 1;
  return {.rounds = rounds, .seconds = link(rounds, sends * t.blocks(t.n), copies * t.n), .stages = 1.0 * rounds};
}

Estimate pipelined(const Terms& t, const LinkCost& link, int size) {
  const int q = std::max(1, ceil_log(size));
  // The least of (m + q)(latency + n / m per byte) over m, with a message's overhead in place of its latency.
  const double fill = 2 * std::sqrt(q * link.overhead * t.n * link.per_byte);
  return {.cut = {q},
          .rounds = 2 * q,
          .seconds = link(2 * q, 2 * q + t.blocks(t.n), t.unpaced(t.n)) + fill,
          .stages = 1.0 * q};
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
  const bool far = t.cluster.networked();  // and then only the hops between hosts count
  const int hops = far ? static_cast<int>(t.cluster.runs.size()) - 2 : t.p - 1;
  const LinkCost link = far ? t.port(t.cluster.most_runs) : t.link;
  const double fill = 2 * std::sqrt(std::max(0, hops - 1) * link.overhead * t.wide * link.per_byte);
  return {
      .rounds = hops,
      .seconds = link(hops, hops - 1 + t.blocks(t.wide), t.wide, t.wide) + fill + t.cluster.local(t.p - 1 - hops, 0, 0),
      .canonical = most_operands <= 2,
      .stages = 1.0 * hops,
      .streams = t.cluster.most_runs};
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

}  // namespace tutti::plan
