#include "collectives/select.h"

#include <bit>
#include <tuple>

#include "collectives/estimates.h"

namespace tutti::plan {
namespace {

constexpr int kMostRemotePeers = 16;  // past this, an algorithm that links all pairs is a last resort
constexpr int kMostRadix = 8;

size_t best_chunk(const Terms& t, const Estimate& estimate) {
  if (estimate.stages == 0 || t.chunk <= kLeastChunk) return t.chunk;
  // Over a network, the sender has no copy to overlap.
  if (t.cluster.networked()) return std::min(t.chunk, t.relay_block(estimate.stages));
  // In shared memory, a block of a one-way pipeline also waits for the first lines of its slot.
  const auto best = static_cast<size_t>(std::sqrt(t.n * 8 * t.link.overhead / (estimate.stages * t.link.per_byte)));
  return std::clamp(std::bit_ceil(best), kLeastChunk, t.chunk);
}

unsigned best_window(const Terms& t, const Choice& choice) {
  const Estimate& estimate = choice.estimate;
  if (!t.cluster.networked() || estimate.streams < 0) return 0;
  const int streams = estimate.streams ? estimate.streams : t.cluster.hosts.largest * std::max(1, estimate.peers);
  const double blocks = window_bytes(t.remote) / streams / static_cast<double>(choice.chunk * estimate.cut.slices);
  // The ranks of a host work on other blocks than the one on the wire.
  const double least = t.has_levels() ? 4 : 2;
  return std::bit_ceil(static_cast<unsigned>(std::clamp<double>(blocks, least, kMostBlocksInFlight)));
}

Choice fit(const Algorithm& algorithm, const Terms& t) {
  Choice choice{&algorithm, t.k, 0, algorithm.estimate(t), 0, t.reproducible};
  if (!choice.estimate.possible) return choice;
  choice.chunk = choice.estimate.chunk ? choice.estimate.chunk : best_chunk(t, choice.estimate);
  choice.window = best_window(t, choice);
  return choice;
}

bool depends_on_order(const Call& call) {
  const bool exact = call.dtype <= TUTTI_UINT64 || call.dtype == TUTTI_BOOL;
  return call.reduces() && (!exact || call.op >= TUTTI_FIRST_USER_OP);
}

bool same_order(const Choice& a, const Choice& b) {
  const Estimate &one = a.estimate, &other = b.estimate;
  if (one.canonical || other.canonical) return one.canonical && other.canonical;
  return (one.order == Order::by_levels && other.order == Order::by_levels) ||
         (a.algorithm == b.algorithm && a.radix == b.radix);
}

// The algorithms that a call may use, each with each of its radices.
class Candidates {
 public:
  Candidates(const Problem& problem, const Preferences& preferences)
      : forced_(preferences.forced[static_cast<size_t>(problem.call.kind)]),
        // Where each part has one reader, logarithmic rounds send it several times, and no other way links fewer pairs.
        spares_links_(problem.cluster.networked() &&
                      (problem.call.reduces() || problem.call.kind == Collective::allgather)) {
    constexpr size_t kUsual = 16;
    const Cluster& cluster = problem.cluster;
    Terms terms(problem);
    all_.reserve(kUsual);
    for (const Algorithm& algorithm : all_algorithms()) {
      if (algorithm.kind != problem.call.kind) continue;
      if (!algorithm.has_radix || preferences.radix) {
        add(algorithm, terms, algorithm.has_radix ? preferences.radix : 2);
        continue;
      }
      for (int radix = 2; radix <= std::clamp(cluster.size, 2, kMostRadix); ++radix) add(algorithm, terms, radix);
      if (!spares_links_ && problem.call.segmented() && cluster.host_count() > kMostRadix)
        add(algorithm, terms, cluster.host_count());
    }
  }

  const std::vector<Choice>& all() const { return all_; }
  auto demerits(const Choice& choice) const {
    return std::pair(choice.algorithm != forced_, spares_links_ && choice.estimate.peers > kMostRemotePeers);
  }
  // Among those that reduce in the order of `like`, unless that is null.
  const Choice& best(const Choice* like = nullptr) const {
    return *std::ranges::min_element(all_, {}, [&](const Choice& choice) {
      return std::tuple(like && !same_order(choice, *like), demerits(choice), choice.estimate.seconds);
    });
  }

 private:
  void add(const Algorithm& algorithm, Terms& t, int radix) {
    t.k = radix;
    const Choice choice = fit(algorithm, t);
    const Estimate& estimate = choice.estimate;
    // A message can be split only if it is one element.
    const bool fits = estimate.cut.widest == 1 || estimate.cut.widest * t.call.partial_width() <= choice.chunk;
    if (estimate.possible && fits && (estimate.canonical || !t.reproducible) && (estimate.ordered || !t.call.ordered))
      all_.push_back(choice);
  }

  const Algorithm* forced_;
  bool spares_links_;
  std::vector<Choice> all_;
};

// The order is settled before the network is known, so it must suit a slow one as well.
Choice best_order(Problem problem, const Preferences& preferences) {
  constexpr double kSlower = 64;
  const Candidates expected(problem, preferences);
  LinkCost slower = problem.cluster.remote;
  slower.per_byte *= kSlower;
  problem.remote = &slower;
  const Candidates slow(problem, preferences);
  return *std::ranges::min_element(expected.all(), {}, [&](const Choice& choice) {
    return std::pair(expected.demerits(choice), choice.estimate.seconds * slow.best(&choice).estimate.seconds);
  });
}

}  // namespace

const Algorithm* find_algorithm(Collective kind, std::string_view name) {
  for (const Algorithm& algorithm : all_algorithms())
    if (algorithm.kind == kind && algorithm.name == name) return &algorithm;
  return nullptr;
}

Choice fit(const Algorithm& algorithm, const Problem& problem) { return fit(algorithm, Terms(problem)); }

Choice choose(const Call& call, const Cluster& cluster, const Preferences& preferences,
              std::span<const size_t> counts) {
  Problem problem{call, cluster, 2, counts, preferences.reproducible};
  std::optional<Choice> order;
  if (cluster.networked() && cluster.timed && depends_on_order(call)) {
    order = best_order(problem, preferences);
    if (order->estimate.order == Order::by_position && !order->estimate.canonical) return *order;
  }
  if (cluster.timed) problem.remote = &*cluster.timed;
  const Choice best = Candidates(problem, preferences).best(order ? &*order : nullptr);
  return !order || same_order(best, *order) ? best : *order;
}

Plan make_plan(const Choice& choice, const Call& call, const Cluster& cluster, int rank,
               std::span<const size_t> counts) {
  Builder builder(call, cluster.size == 1 ? Cut{} : choice.estimate.cut);
  if (cluster.size == 1) {
    if (call.kind != Collective::exscan) builder.copy({}, input, output);
  } else {
    choice.algorithm->build(builder, {call, cluster, choice.radix, counts, choice.reproducible},
                            Group(rank, cluster.size));
  }
  return std::move(builder).finish();
}

}  // namespace tutti::plan
