#include "collectives/select.h"

#include <bit>
#include <cmath>
#include <tuple>

namespace tutti::plan {
namespace {

constexpr int kMostRemotePeers = 16;  // past this, an algorithm that links all pairs is a last resort
constexpr int kMostRadix = 8;
constexpr size_t kLeastChunk = 4096;

// A one-way pipeline fills sooner with small blocks, and pays for each: the two costs are equal at the best size.
size_t best_chunk(const Call& call, const Cluster& cluster, const Estimate& estimate) {
  if (estimate.stages == 0 || cluster.chunk <= kLeastChunk) return cluster.chunk;
  const LinkCost link = cluster.flat();
  const auto bytes = static_cast<double>(call.count * call.width());
  // In shared memory, a block also waits for the first lines of its slot.
  const double per_block = link.overhead * (cluster.hosts > 1 ? 2 : 8);
  const auto best = static_cast<size_t>(std::sqrt(bytes * per_block / (estimate.stages * link.per_byte)));
  // Over a network, the sender has no copy to overlap.
  if (cluster.hosts > 1 && estimate.stages <= 1) return cluster.chunk;
  return std::clamp(std::bit_ceil(best), kLeastChunk, cluster.chunk);
}

}  // namespace

const Algorithm* find_algorithm(Collective kind, std::string_view name) {
  for (const Algorithm& algorithm : all_algorithms())
    if (algorithm.kind == kind && algorithm.name == name) return &algorithm;
  return nullptr;
}

Choice choose(const Call& call, const Cluster& cluster, const Preferences& preferences) {
  const Algorithm* forced = preferences.forced[static_cast<size_t>(call.kind)];
  const auto rank = [&](const Choice& choice) {
    const bool crowded = cluster.hosts > 1 && choice.estimate.peers > kMostRemotePeers;
    return std::tuple(choice.algorithm != forced, crowded, choice.estimate.seconds);
  };
  Choice best;
  for (const Algorithm& algorithm : all_algorithms()) {
    if (algorithm.kind != call.kind) continue;
    const int first = algorithm.has_radix && preferences.radix ? preferences.radix : 2;
    const int last = algorithm.has_radix && !preferences.radix ? std::clamp(cluster.size, 2, kMostRadix) : first;
    for (int radix = first; radix <= last; ++radix) {
      const Choice choice{&algorithm, radix, 0, algorithm.estimate({call, cluster, radix})};
      const Estimate& estimate = choice.estimate;
      // A message can be split only if it is one element.
      const bool fits = estimate.cut.widest == 1 || estimate.cut.widest * call.partial_width() <= cluster.chunk;
      if (!estimate.possible || !fits) continue;
      if ((preferences.reproducible && !estimate.canonical) || (call.ordered && !estimate.ordered)) continue;
      if (!best.algorithm || rank(choice) < rank(best)) best = choice;
    }
  }
  best.chunk = best_chunk(call, cluster, best.estimate);
  return best;
}

Plan make_plan(const Choice& choice, const Call& call, const Cluster& cluster, int rank) {
  Builder builder(call);
  Cut cut;
  if (cluster.size == 1) {
    if (call.kind != Collective::exscan) builder.copy({}, input, output);
  } else {
    choice.algorithm->build(builder, {call, cluster, choice.radix}, Group(rank, cluster.size));
    cut = choice.estimate.cut;
  }
  return {cut, std::move(builder).finish()};
}

}  // namespace tutti::plan
