// Every algorithm under the checker, and the checker against plans that are broken on purpose.
#include <gtest/gtest.h>

#include <set>

#include "bench/replay.h"
#include "collectives/algorithms.h"
#include "collectives/layout.h"
#include "tests/checker.h"
#include "tests/support/reference.h"

using namespace tutti::plan;

namespace {

// Unequal hosts in no order, for an odd size with unequal levels inside them; or with `hosts` 0 a host for each rank.
Cluster cluster_of(int size, int hosts = 0, LinkCost link = Costs().verbs) {
  std::vector<int> labels(size);
  for (int rank = 0; rank < size; ++rank)
    labels[rank] = hosts ? static_cast<int>(support::scramble(rank + size) % hosts) : rank;
  std::vector<Locality> localities(hosts && size % 2 ? size : 0);
  for (uint64_t key = size; Locality & locality : localities)
    for (int32_t& label : locality) label = static_cast<int32_t>(support::scramble(++key) % (2 + size % 3));
  return {labels, Costs().shm, link, {1 << 20}, localities};
}

std::vector<Plan> plans_of(const Algorithm& algorithm, const Call& call, const Cluster& cluster, int radix = 2) {
  const Choice choice = fit(algorithm, {call, cluster, radix});
  std::vector<Plan> plans;
  plans.reserve(cluster.size);
  for (int rank = 0; rank < cluster.size; ++rank) plans.push_back(make_plan(choice, call, cluster, rank));
  return plans;
}

// Gives the number of algorithms that were possible.
int prove_all(int size, int variant, bool (*wanted)(const Algorithm&)) {
  int proved = 0;
  const Cluster cluster = cluster_of(size, 2 + (size + variant) % std::max(2, size / 5));
  for (const Algorithm& algorithm : all_algorithms()) {
    if (algorithm.kind == Collective::message || !wanted(algorithm)) continue;
    Call call{.count = 1,
              .root = variant * (size - 1) / 3,
              .kind = algorithm.kind,
              .dtype = variant / 2 ? TUTTI_FLOAT16 : TUTTI_FLOAT32,
              .in_place = variant % 2 || algorithm.kind == Collective::broadcast};
    const int radix = std::array{2, 3, 4, 8}.at(variant);
    const Estimate estimate = fit(algorithm, {call, cluster, radix}).estimate;
    if (!estimate.possible) continue;
    call.ordered = call.reduces() && estimate.ordered;
    call.scaled = call.reduces() && (size + variant) % 3 == 0;
    EXPECT_EQ(checker::check(plans_of(algorithm, call, cluster, radix), call, estimate.canonical), "")
        << name(call.kind) << ":" << algorithm.name << " on " << size << " ranks, variant " << variant;
    ++proved;
  }
  return proved;
}

bool works_on_one_host(const Algorithm& algorithm) {
  static const Cluster host({0, 0, 0, 0}, {}, {}, {1 << 20}, {{0}, {0}, {1}, {1}});
  return fit(algorithm, {{.kind = algorithm.kind}, host, 2}).estimate.possible;
}

TEST(Checker, ProvesEveryAlgorithmUpTo64Ranks) {
  for (int size = 1; size <= 64 && !HasFailure(); ++size) {
    for (int variant = 0; variant < 4; ++variant) {
      // Those for hosts have random layouts of their own, so a large size gives them one variant.
      const bool all = size <= 16 || variant == size % 4;
      const int proved = all ? prove_all(size, variant, [](const Algorithm&) { return true; })
                             : prove_all(size, variant, works_on_one_host);
      EXPECT_GE(proved, size < 16 || !all ? 26 : std::ssize(all_algorithms()) - 1) << size;
    }
  }
}

bool quadratic(const Algorithm& algorithm) {
  const std::string name = algorithm.name;
  return name == "one_shot" || name == "two_shot" || name == "all_pairs" || name == "ring";
}

// scripts/test runs it, and make check does not.
TEST(Checker, DISABLED_ProvesLogarithmicAlgorithmsPast1000Ranks) {
  for (const int size : {1001, 1025, 1536})
    EXPECT_GT(prove_all(size, size % 4, [](const Algorithm& one) { return !quadratic(one) && works_on_one_host(one); }),
              15);
}

// Likewise, with a million messages each.
TEST(Checker, DISABLED_ProvesQuadraticAlgorithmsPast1000Ranks) { EXPECT_EQ(prove_all(1001, 1, quadratic), 9); }

TEST(Checker, RejectsBrokenPlans) {
  const auto broken = [](const char* name, bool in_place, auto damage, Collective kind = Collective::allreduce) {
    const Call call{.count = 1, .kind = kind, .in_place = in_place};
    auto plans = plans_of(*find_algorithm(kind, name), call, cluster_of(4));
    EXPECT_EQ(checker::check(plans, call, false), "");
    damage(plans);
    return checker::check(plans, call, false);
  };
  EXPECT_EQ(broken("ring", false, [](auto& plans) { plans[2].steps.pop_back(); }), "a send has no receive");
  EXPECT_EQ(broken("two_shot", false, [](auto& plans) { plans[1].steps[3].sources.push_back(input); }),
            "an output does not hold each of its inputs once");
  EXPECT_EQ(broken("one_shot", false,
                   [](auto& plans) { std::swap(plans[0].steps[1].sources[1], plans[0].steps[1].sources[2]); }),
            "the order of reduction is not the same everywhere, or not canonical");
  EXPECT_EQ(broken("one_shot", false,
                   [](auto& plans) {
                     for (Plan& plan : plans) std::swap(plan.steps[0], plan.steps[1]);
                   }),
            "deadlock");
  EXPECT_EQ(broken("one_shot", true, [](auto& plans) { plans[3].steps[0].lendable = true; }), "a race on a buffer");
  EXPECT_EQ(broken(
                "all_pairs", true, [](auto& plans) { plans[0].steps.back().placeable = true; }, Collective::alltoall),
            "a race on a buffer");
  EXPECT_EQ(broken(
                "dissemination", false,
                [](auto& plans) {
                  for (Plan& plan : plans) plan.steps.resize(2), plan.steps[1].sinks = {output};
                },
                Collective::barrier),
            "a rank can leave the barrier before another has come");
}

TEST(Checker, RejectsAWrongOrderOrScaling) {
  const auto broken = [](const char* name, Call call, auto damage) {
    auto plans = plans_of(*find_algorithm(call.kind, name), call, cluster_of(4));
    EXPECT_EQ(checker::check(plans, call, false), "");
    damage(plans);
    return checker::check(plans, call, false);
  };
  const auto swap_last = [](auto& plans) { std::ranges::reverse(plans[3].steps.back().sources); };
  const Call scaled{.count = 1, .kind = Collective::allreduce, .scaled = true};
  EXPECT_EQ(broken("chain", {.count = 1, .kind = Collective::scan}, swap_last),
            "ranks are combined out of their order");
  EXPECT_EQ(broken("radix", {.count = 1, .kind = Collective::allreduce, .ordered = true}, swap_last),
            "ranks are combined out of their order");
  EXPECT_EQ(broken("ring", scaled, [](auto& plans) { plans[1].steps[0].scaled = -1; }),
            "an output does not hold each of its inputs once");
  EXPECT_EQ(broken("radix", scaled, [](auto& plans) { plans[1].steps.back().scaled = 0; }),
            "an output does not hold each of its inputs once");
  EXPECT_EQ(broken("doubling", {.count = 1, .kind = Collective::exscan, .in_place = true},
                   [](auto& plans) { plans[2].steps[1].placeable = true; }),
            "a race on a buffer");
}

TEST(Selection, AnOpThatDoesNotCommuteGetsRankOrderWhateverIsForced) {
  for (const int size : {2, 3, 7, 12, 37}) {
    const Cluster cluster = cluster_of(size, 3);
    for (const Algorithm& forced : all_algorithms()) {
      for (const size_t count : {1, 1 << 20}) {
        const Call call{.count = count, .root = 1, .kind = forced.kind, .dtype = TUTTI_OPAQUE(24), .ordered = true};
        if (!call.reduces()) continue;
        Preferences preferences;
        preferences.forced.at(static_cast<size_t>(call.kind)) = &forced;
        const Choice choice = choose(call, cluster, preferences);
        EXPECT_EQ(checker::check(plans_of(*choice.algorithm, call, cluster, choice.radix), call, false), "")
            << name(call.kind) << ":" << forced.name << " on " << size;
      }
    }
  }
}

TEST(Selection, AScanDoublesWhenSmallAndIsAChainWhenLarge) {
  for (const Collective kind : {Collective::scan, Collective::exscan}) {
    EXPECT_STREQ(choose({.count = 8, .kind = kind}, cluster_of(32), {}).algorithm->name, "doubling");
    EXPECT_STREQ(choose({.count = 1 << 24, .kind = kind}, cluster_of(32), {}).algorithm->name, "chain");
  }
}

TEST(Selection, NeverLinksAllPairsOfALargeJobAndAlwaysHasAnAnswer) {
  for (const int size : {100, 1025, 4096}) {
    for (const bool reproducible : {false, true}) {
      for (const Collective kind : {Collective::barrier, Collective::broadcast, Collective::allreduce}) {
        for (size_t count = 1; count < size_t{1} << 32; count *= 8) {
          const Call call{.count = kind == Collective::barrier ? 0 : count, .kind = kind};
          const Cluster cluster = cluster_of(size);
          const Choice choice = choose(call, cluster, {.reproducible = reproducible});
          for (const int rank : {0, size - 1}) {
            std::set<int> peers;
            for (const Step& step : make_plan(choice, call, cluster, rank).steps)
              for (const auto& places : {step.sources, step.sinks})
                for (const Place& place : places) peers.insert(place.peer);
            EXPECT_LE(peers.size(), 5 * ceil_log(size)) << choice.algorithm->name << " " << size;
          }
        }
      }
    }
  }
}

TEST(Layout, PartsCoverEveryElementOnceInMessagesThatFit) {
  const Segments none;
  for (const size_t count : {0UL, 1UL, 6UL, 1023UL, 7169UL, 100000UL, (1UL << 33) + 5}) {
    const Call call{.count = count, .kind = Collective::allreduce, .dtype = TUTTI_FLOAT32};
    const Layout layout(call, {7, 3}, 4096, none, none);
    size_t covered = 0;
    for (int part = 0; part < 7; ++part) covered += layout.extent({part}, Buffer::output).total();
    EXPECT_EQ(covered, count);
    EXPECT_LE(layout.extent({2, 3}, Buffer::output).length * sizeof(float), 4096);
  }
}

// A round is the time of one piece on a port. Ranks that are not in step queue at ports, which adds a few rounds that
// do not grow with the message.
TEST(Model, ThePipelinedBroadcastTakesNearlyTheLeastRounds) {
  for (const int size : {2, 3, 5, 9, 17, 31, 33, 64, 100, 257}) {
    const int q = ceil_log(size);
    const Cluster cluster = cluster_of(size, 0, {1, 1, 0, 0});
    for (const int pieces : {30 * q, 120 * q}) {
      const Call call{.count = pieces * cluster.chunks.local, .kind = Collective::broadcast, .in_place = true};
      const Algorithm* circulant = find_algorithm(call.kind, "circulant");
      const double rounds =
          replay({circulant, 2, cluster.chunks.local, fit(*circulant, {call, cluster, 2}).estimate, 8}, call, cluster);
      EXPECT_GE(rounds, pieces - 1 + q) << size;
      EXPECT_LE(rounds, pieces + (size < 9 || size == 64 ? 2 : 5) * q) << size;
    }
  }
}

}  // namespace
