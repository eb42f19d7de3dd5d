// The costs of the algorithms that follow levels, with their lanes, blocks and slices.
#include <bit>

#include "collectives/estimates.h"
#include "collectives/levels.h"

namespace tutti::plan {
namespace {

constexpr Estimate kImpossible{.possible = false};
constexpr double kMostPooled = 16 << 20;  // bytes of scratch on one rank
constexpr double kPerItem = 20e-9;        // seconds to find and pack one part

int ceil_int(double value) { return static_cast<int>(std::min(std::ceil(value), 1e9)); }
double as_double(size_t bytes) { return static_cast<double>(bytes); }

// Enough for a host's own work to take a quarter of the wire's time, as long as each has a fair part of `bytes`. Where
// ranks take turns on the cores all are wanted, since one with more work gets no more time than one that waits; but
// each lane makes a chain slower to fill.
int lanes_of(const Terms& t, double bytes) {
  constexpr size_t kFairPart = 32 << 10;
  if (!t.cluster.networked()) return lanes_for(t.cluster, t.p);
  const LinkCost& local = t.cluster.local;
  const double work = t.cluster.hosts.largest * (local.per_byte + local.per_reduced_byte);
  const bool all = t.cluster.crowded && t.call.kind != Collective::broadcast && t.call.kind != Collective::reduce;
  const double worth = bytes / as_double(std::min(2 * t.block, kFairPart));
  return lanes_for(t.cluster, std::max(1, ceil_int(all ? worth : std::min(worth, 4 * work / t.remote.per_byte))));
}

// Sizes the messages: `block` bytes on the network, unless `longest` needs fewer. Gives the blocks in that.
double cut_into(const Terms& t, Estimate& estimate, size_t block, double longest) {
  const Chunks chunks = t.cluster.chunks;
  estimate.chunk = std::min(block, chunks.local);
  const double slices = std::ceil(std::min(as_double(block), longest) / as_double(estimate.chunk));
  const size_t most = t.call.partial_width() > estimate.chunk ? 1 : chunks.remote / estimate.chunk;
  estimate.cut.slices = static_cast<int>(std::clamp(slices, 1.0, as_double(most)));
  return std::max(1.0, std::ceil(longest / as_double(estimate.chunk * estimate.cut.slices)));
}

// A levelled algorithm reduces in an order only if both its top and the levels do.
Estimate in_order_of_levels(const Terms& t, Estimate top) {
  if (!t.call.reduces()) return top;
  if (top.canonical) top.order = Order::by_levels;
  top.canonical &= t.cluster.aligned;
  top.ordered &= t.cluster.consecutive;
  return top;
}

// What the lanes do among the hosts, for a whole call.
struct PortTraffic {
  int rounds;
  double messages;         // of one rank, for each block
  double bytes;            // through the busiest port
  double longest;          // bytes of the longest part, which its blocks share
  double stages = 0;       // the further times that one block crosses a port before the pipeline is full
  size_t most = SIZE_MAX;  // bytes in a message
};

// The work in the hosts overlaps with the wire's, but for that on the first and last blocks.
Estimate pipeline(const Terms& t, Estimate estimate, const PortTraffic& traffic) {
  const int lanes = estimate.cut.lanes;
  const bool up = t.call.reduces(),
             down = t.call.kind != Collective::reduce && t.call.kind != Collective::reduce_scatter;
  double inside = 0, for_a_block = 0, latency = 0;
  for (size_t level = 0; level < t.top(); ++level) {
    const LinkCost link = t.within(level);
    const double read = t.cluster.levels[level].largest * t.n / lanes;
    inside += (up ? link(0, 0, read, read) : 0) + (down ? link(0, 0, 2 * t.n) : 0);
    for_a_block += link(0, (up + down) * estimate.cut.parts, 0);
    latency += 2 * link.latency;
    estimate.rounds += 2;
  }
  const double on_wire = traffic.bytes * t.remote.per_byte, fill = traffic.stages * on_wire + std::min(inside, on_wire);
  size_t block = t.pipeline_block(traffic.longest, fill, traffic.messages);
  // A lane's partial results wait in scratch, unless an allreduce's output can hold them.
  if (up && t.has_levels() && (!down || t.call.widens()))
    block = std::min(block, std::max(std::bit_floor(kMostScratch / 4 * lanes / estimate.cut.parts), t.chunk));
  const double blocks = cut_into(t, estimate, std::min(block, traffic.most), traffic.longest);
  const double bytes = traffic.bytes * (1 + traffic.stages / blocks) / lanes;
  const double wire =
      t.port(lanes)(traffic.rounds, traffic.messages * blocks + traffic.stages, bytes, up ? bytes / (1 + down) : 0);
  inside += blocks * for_a_block;
  estimate.rounds += traffic.rounds;
  estimate.seconds = latency + std::max(wire, inside) + std::min(wire, inside) / blocks;
  estimate.possible &= estimate.cut.parts * estimate.cut.slices <= kMostTransfers;
  return estimate;
}

// Each of `owners` hosts has a stripe of the vector, or else its ranks' parts.
struct Shares {
  Shares(const Terms& t, int owners) {
    const bool segmented = t.call.segmented();
    const int lanes = lanes_of(t, segmented ? t.heaviest * t.widening : t.wide / owners);
    cut = {.parts = segmented ? t.p : lanes * owners, .stripes = segmented ? 1 : owners, .lanes = lanes};
    parts = segmented ? ceil_int(1.0 * t.cluster.hosts.largest / lanes) : 1;
    longest = segmented ? t.part * t.widening : t.wide / cut.parts;
  }
  Cut cut;
  int parts;  // of one host in one lane
  double longest;
};

// In each round a host hears from `each` of the others.
Estimate by_host(const Terms& t, int rounds, int each, double bytes) {
  const Shares shares(t, t.h);
  return pipeline(
      t,
      {.cut = shares.cut, .possible = t.has_levels(), .peers = each, .streams = shares.cut.lanes * shares.parts * each},
      {rounds, 1.0 * rounds * each * shares.parts, bytes, shares.longest});
}

// An allreduce whose messages are runs of a lane's parts.
Estimate in_runs(const Terms& t, Estimate (*across)(const Terms&, const LinkCost&, int, double)) {
  if (!t.has_levels()) return kImpossible;
  const std::vector<Level>& levels = t.cluster.levels;
  const int lanes = lanes_of(t, t.wide / 2), first = std::min(levels[0].smallest, lanes);
  Estimate estimate =
      across(t, t.cluster.networked() ? t.port(lanes) : t.within(t.top()), levels.back().largest, t.n / lanes);
  const int parts = estimate.cut.parts * lanes;
  estimate.cut = {.parts = parts, .widest = parts / first, .lanes = lanes};
  const double blocks =
      t.cluster.networked() ? cut_into(t, estimate, 2 * t.block, t.wide / first) : t.blocks(t.n / first);
  double slice = t.n, inside = 0;
  for (int left = lanes; const Level& level : std::span(levels).first(t.top())) {
    const int others = level.largest - 1, owners = std::min(level.smallest, left);
    slice /= owners, left /= owners;
    estimate.rounds += 2;
    inside += t.within(&level - levels.data())(2, 2.0 * others * blocks, 2 * others * slice, others * slice);
  }
  estimate.seconds += inside;
  estimate.streams = lanes;
  return in_order_of_levels(t, estimate);
}

// A host's first rank takes the others' parts and hands theirs back.
double pooling(const Terms& t, double bytes, double reduced = 0) {
  const int others = t.cluster.hosts.largest - 1;
  return t.cluster.local(others ? 2 : 0, 2 * others + bytes / as_double(t.cluster.chunks.local), bytes, reduced);
}

bool parts_can_be_pooled(const Terms& t, double scratch) {
  return t.sized && t.part * t.widening <= as_double(t.cluster.chunks.local) && scratch <= kMostPooled;
}

Estimate pooled(const Terms& t, int rounds, double messages, double bytes, double inside, int lanes = 1) {
  messages = std::max(messages, bytes / lanes / as_double(t.cluster.chunks.remote));
  return {.cut = {.parts = t.p, .lanes = lanes},
          .rounds = rounds + (t.has_levels() ? 2 : 0),
          .seconds = t.port(lanes)(rounds, messages, bytes / lanes) + inside,
          .pools = true,
          .chunk = t.cluster.chunks.local};
}

}  // namespace

Estimate with_leaders(const Terms& t, bool reduces, Top across) {
  if (!t.has_levels()) return kImpossible;
  Estimate estimate = across(t, t.within(t.top()), t.cluster.levels.back().largest);
  for (size_t level = 0; level < t.top(); ++level) {
    const int others = t.cluster.levels[level].largest - 1;
    estimate.rounds += 2;
    estimate.seconds +=
        t.within(level)(2, 2.0 * others * t.blocks(t.n), (others + 1) * t.n, reduces ? others * t.n : 0);
  }
  estimate.streams = t.k - 1;
  return in_order_of_levels(t, estimate);
}

Estimate exchange_of_partials(const Terms& t, const LinkCost& link, int size) {
  return exchange(t, link, size, t.k, t.wide);
}

// On a host the blocks flow through all levels at once, at the pace of the top.
Estimate down_levels(const Terms& t, Top across) {
  if (!t.has_levels()) return kImpossible;
  Estimate estimate = across(t, t.within(t.top()), t.cluster.levels.back().largest);
  for (size_t level = 0; level < t.top(); ++level) {
    const int size = t.cluster.levels[level].largest, rounds = ceil_log(size, kFanOut);
    estimate.rounds += rounds;
    estimate.seconds += t.within(level)(rounds, children(size, kFanOut), rounds * t.piece(t.n));
  }
  estimate.streams = 1;
  if (t.cluster.networked()) cut_into(t, estimate, t.relay_block(estimate.stages), t.n / estimate.cut.parts);
  return estimate;
}

Estimate hierarchical(const Terms& t) {
  return in_runs(t, [](const Terms& t, const LinkCost& link, int size, double n) {
    return circulant(t, link, size, n, true, true);
  });
}

Estimate host_halving(const Terms& t) { return in_runs(t, halving); }

Estimate host_pairs(const Terms& t) {
  const bool both = t.call.kind == Collective::allreduce;
  const double bytes =
      both ? (t.wide + t.n) * (t.h - 1) / t.h : std::max(t.n - t.lightest, (t.h - 1) * t.heaviest) * t.widening;
  return in_order_of_levels(t, by_host(t, 1 + both, t.h - 1, t.unpaced(bytes)));
}

Estimate host_ring(const Terms& t) {
  const bool both = t.call.kind == Collective::allreduce;
  Estimate estimate =
      by_host(t, (1 + both) * (t.h - 1), 1, both ? (t.wide + t.n) * (t.h - 1) / t.h : (t.n - t.lightest) * t.widening);
  estimate.canonical = estimate.ordered = !t.call.reduces();
  return estimate;
}

Estimate host_chain(const Terms& t) {
  const int lanes = lanes_of(t, t.wide / t.h);
  const Estimate estimate{.cut = {.parts = lanes, .lanes = lanes},
                          .canonical = !t.call.reduces(),
                          .ordered = t.cluster.consecutive && t.cluster.near(0, t.call.root),
                          .streams = lanes};
  return pipeline(t, estimate, {t.h - 1, 1, t.wide, t.wide / lanes, t.h - 2.0});
}

// A host sends the others their shares of each of its runs. Unless the order calls for it, it is left to algorithms
// that follow the levels within a host too.
Estimate host_runs(const Terms& t) {
  const int runs = static_cast<int>((t.reproducible ? t.cluster.subtrees : t.cluster.runs).size()) - 1;
  const int here = t.reproducible ? t.cluster.most_subtrees : t.cluster.most_runs;
  const bool rooted = t.call.kind == Collective::reduce, segmented = t.call.segmented();
  const int owners = t.h - rooted, rounds = segmented ? 1 : 2;
  const Shares shares(t, owners);
  const double share = segmented ? t.heaviest : t.n / owners, kept = segmented ? t.lightest : share;
  double bytes = std::max(here * (t.n - kept), (runs - here) * share) * t.widening;
  if (!segmented) bytes = rooted ? std::max(bytes + share, here * t.wide) : bytes + t.n - share;
  Estimate estimate = pipeline(t,
                               {.cut = shares.cut,
                                .canonical = t.reproducible,
                                .peers = runs - here,
                                .streams = shares.cut.lanes * shares.parts * here * owners},
                               {rounds, 1.0 * (runs - here + (rounds - 1) * (t.h - 1)) * shares.parts, t.unpaced(bytes),
                                shares.longest, rooted ? 1.0 : 0, t.chunk});
  if (!t.reproducible && !t.call.ordered) estimate.seconds *= 2;
  return estimate;
}

Estimate leader_reduce(const Terms& t) {
  const int sends = children(t.h, t.k);
  const Estimate estimate{.canonical = t.k >= t.h || std::has_single_bit(static_cast<unsigned>(t.k)), .streams = sends};
  return in_order_of_levels(t, pipeline(t, estimate, {ceil_log(t.h, t.k), 1.0 * sends, sends * t.wide, t.wide}));
}

Estimate leader_prefixes(const Terms& t) {
  const int runs = static_cast<int>(t.cluster.runs.size()) - 1, rounds = ceil_log(runs);
  if (runs == t.p) return kImpossible;
  const double moved = 2 * t.cluster.hosts.largest * t.wide;
  return {
      .rounds = rounds + 2,
      .seconds = t.port(t.cluster.most_runs)(rounds, rounds * t.blocks(t.wide), rounds * t.wide, 2 * rounds * t.wide) +
                 pooling(t, moved, moved),
      .canonical = false,
      .streams = t.cluster.most_runs};
}

Estimate pooled_reduction(const Terms& t, bool one_round) {
  if (t.call.partial_width() > t.cluster.chunks.local) return kImpossible;
  const int rounds = one_round ? 1 : ceil_log(t.h);
  const double widest = (one_round ? 1 : t.h / 2) * t.heaviest * t.widening;  // NOLINT(bugprone-integer-division)
  const double bytes = (t.h - 1) * t.heaviest * t.widening, read = t.cluster.hosts.largest * t.wide;
  Estimate estimate =
      pooled(t, rounds, one_round ? t.h - 1 : rounds, t.unpaced(bytes), pooling(t, read + t.wide, read + bytes));
  estimate.cut.slices = std::max(
      1, ceil_int(t.wide / as_double(t.cluster.chunks.local / t.call.partial_width() * t.call.partial_width())));
  estimate.possible = parts_can_be_pooled(t, 16 * t.wide) && widest <= as_double(t.cluster.chunks.remote);
  estimate.peers = one_round ? t.h - 1 : 0;
  estimate.canonical = estimate.ordered = one_round;
  return in_order_of_levels(t, estimate);
}

// Of an allgather, a gather or a scatter. The root of a tree waits for each subtree's parts to be put together.
Estimate pooled_parts(const Terms& t) {
  const bool all = t.call.kind == Collective::allgather;
  const int rounds = ceil_log(t.h, t.k);
  const double bytes = all ? t.unpaced((t.h - 1) * t.heaviest) : t.n - t.lightest + (rounds > 1 ? t.n / t.k / 2 : 0);
  Estimate estimate = pooled(t, rounds, children(t.h, t.k), bytes, pooling(t, 2 * t.n) + t.p * kPerItem);
  estimate.possible = parts_can_be_pooled(t, 4 * t.n);
  return estimate;
}

// A leader has a step for each part that it passes on, so a large host needs several.
Estimate pooled_pairs(const Terms& t) {
  constexpr double kItemsForALane = 4096;
  const double items = 1.0 * t.cluster.hosts.largest * t.p;
  const int lanes = std::min({ceil_int(items / kItemsForALane), t.cluster.hosts.smallest, t.h});
  double hops = 0;  // of the parts for all the other hosts
  for (int64_t unit = 1; unit < t.h; unit *= t.k) {
    const int64_t staying = t.h / (unit * t.k) * unit + std::min(t.h % (unit * t.k), unit);
    hops += static_cast<double>(t.h - staying);
  }
  // Each of several rounds lasts as long as its heaviest pair of hosts may take.
  const int ranks = t.cluster.hosts.largest;
  const double bytes = t.heaviest * (t.k < t.h ? hops * ranks : t.p - ranks);
  const double copied = 2 * (items * t.part + bytes) / lanes;
  Estimate estimate = pooled(t, ceil_log(t.h, t.k), std::min<double>(children(t.h, t.k), std::ceil(hops / lanes)),
                             t.unpaced(bytes), pooling(t, copied) + items / lanes * kPerItem, lanes);
  estimate.possible = parts_can_be_pooled(t, copied);
  return estimate;
}

Estimate shifted(const Terms& t) {
  const int ranks = t.cluster.hosts.largest, far = t.p - ranks;
  Estimate estimate{.cut = {t.p}};
  const double blocks = cut_into(t, estimate, t.block, t.sized ? t.part : as_double(t.block));
  const double message = std::max(t.sized ? t.part / blocks : 0, 1.0);
  estimate.cut.lead = std::max(1, ceil_int(window_bytes(t.remote) / 2 / ranks / message));
  estimate.streams = ranks * std::min(estimate.cut.lead, far);
  estimate.rounds = ceil_int(1.0 * far / estimate.cut.lead);
  estimate.seconds = t.link(estimate.rounds, (t.p - t.cluster.hosts.smallest) * blocks, far * t.part);
  return estimate;
}

// All the data meets at the root's port whatever is done, so the blocks are as large as they can be.
Estimate sliced(const Terms& t) {
  const int far = t.p - static_cast<int>(t.cluster.hosts.domains[t.cluster.hosts.domain_of[t.call.root]].size());
  const size_t most = t.cluster.chunks.remote;
  Estimate estimate{.cut = {t.p}, .rounds = 1, .streams = -1};
  estimate.seconds = t.port(1)(1, far * cut_into(t, estimate, most, t.sized ? t.part : as_double(most)), far * t.part);
  return estimate;
}

Estimate one_message(const Terms& t) {
  Estimate estimate = knomial(t, t.link, 2);
  if (!t.cluster.networked()) return estimate;
  estimate.chunk = t.cluster.near(t.call.root, t.call.receiver) ? t.cluster.chunks.local : t.cluster.chunks.remote;
  estimate.streams = -1;
  return estimate;
}

}  // namespace tutti::plan
