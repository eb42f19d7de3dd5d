// Plans across hosts: proved on random layouts and links, and their traffic counted against the least possible.
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <random>
#include <set>

#include "bench/replay.h"
#include "bench/wiring.h"
#include "collectives/algorithms.h"
#include "collectives/layout.h"
#include "tests/checker.h"

using namespace tutti::plan;
using enum Collective;

namespace {

constexpr Chunks kChunks{8 << 10, 64 << 10};

LinkCost at_rate(double megabits) {
  LinkCost link = Costs().tcp;
  link.per_byte = 8e-6 / megabits;
  return link;
}

Cluster cluster_of(const std::vector<int>& labels, double megabits, const std::vector<Locality>& localities = {}) {
  Cluster cluster(labels, Costs().shm, Costs().tcp, kChunks, localities);
  cluster.timed = at_rate(megabits);
  return cluster;
}

enum class Placement { blocks, round_robin, uneven, shuffled };

std::vector<int> labels_of(int hosts, int each, Placement placement) {
  std::mt19937 random(hosts * each);
  std::vector<int> labels;
  for (int host = 0; host < hosts; ++host)
    labels.insert(labels.end(), placement >= Placement::uneven ? 1 + random() % each : each, host);
  for (size_t rank = 0; placement == Placement::round_robin && rank < labels.size(); ++rank)
    labels[rank] = rank % hosts;
  if (placement == Placement::shuffled) std::ranges::shuffle(labels, random);
  return labels;
}

Cluster random_cluster(std::mt19937& random) {
  const std::vector<int> labels = labels_of(2 + random() % 8, 1 + random() % 6, static_cast<Placement>(random() % 4));
  std::vector<Locality> localities(random() % 3 ? 0 : labels.size());
  for (Locality& locality : localities) locality = {static_cast<int32_t>(random() % 2), 0, 0};
  Cluster cluster = cluster_of(labels, std::array{40, 10'000, 100'000}.at(random() % 3), localities);
  cluster.crowded = random() % 2;
  return cluster;
}

std::vector<Plan> plans_of(const Choice& choice, const Call& call, const Cluster& cluster,
                           std::span<const size_t> counts = {}) {
  std::vector<Plan> plans;
  plans.reserve(cluster.size);
  for (int rank = 0; rank < cluster.size; ++rank) plans.push_back(make_plan(choice, call, cluster, rank, counts));
  return plans;
}

// Both ends of each transfer have the same blocks, and those fit its link.
void expect_messages_to_fit(const std::vector<Plan>& plans, const Choice& choice, const Call& call,
                            const Cluster& cluster, const std::vector<size_t>& counts) {
  const auto extent = [&](Wiring::End end) {
    const Segments all{counts, std::vector<size_t>(counts.size())}, own{{call.varied ? counts[end.rank] : 0}, {0}};
    const Plan& plan = plans[end.rank];
    return Layout(call, plan.cut, choice.chunk, call.kind == allgather ? own : all, call.kind == allgather ? all : own,
                  plan.slots)
        .extent(plan.steps[end.step]);
  };
  for (const auto& [from, to] : Wiring(plans).transfers) {
    const Extent sent = extent(from), received = extent(to);
    ASSERT_EQ(std::tuple(sent.blocks, sent.last, sent.total()),
              std::tuple(received.blocks, received.last, received.total()));
    ASSERT_LE((sent.blocks > 1 ? sent.length : sent.last) * (from.partial ? call.partial_width() : call.width()),
              cluster.near(from.rank, to.rank) ? cluster.chunks.local : cluster.chunks.remote);
  }
}

TEST(Checker, ProvesEveryAlgorithmOnRandomHosts) {
  std::mt19937 random(1);
  std::map<const Algorithm*, int> proved;
  int with_lanes = 0, with_slices = 0;
  for (int round = 0; round < 60 && !HasFailure(); ++round) {
    const Cluster cluster = random_cluster(random);
    for (const Algorithm& algorithm : all_algorithms()) {
      if (algorithm.kind == message) continue;
      Call call{.count = algorithm.kind == barrier ? 0 : random() % (size_t{2} << random() % 20),
                .root = static_cast<int>(random() % cluster.size),
                .kind = algorithm.kind,
                .dtype = random() % 3 ? TUTTI_FLOAT32 : TUTTI_BFLOAT16,
                .varied = (algorithm.kind == allgather || algorithm.kind == reduce_scatter) && random() % 2,
                .in_place = random() % 2 || algorithm.kind == broadcast};
      std::vector<size_t> counts(call.varied ? cluster.size : 0);
      for (size_t& count : counts) count = random() % 4 ? random() % (call.count + 1) : 0;
      if (call.varied) call.count = 0;
      const int radix = algorithm.has_radix ? 2 + static_cast<int>(random() % 7) : 2;
      const Choice choice = fit(algorithm, {call, cluster, radix, counts, random() % 2 == 0, &*cluster.timed});
      if (!choice.estimate.possible) continue;
      call.ordered = call.reduces() && choice.estimate.ordered;
      call.scaled = call.reduces() && random() % 3 == 0;
      SCOPED_TRACE(testing::Message() << name(call.kind) << ":" << algorithm.name << " in round " << round);
      const std::vector<Plan> plans = plans_of(choice, call, cluster, counts);
      ASSERT_EQ(checker::check(plans, call, choice.estimate.canonical), "");
      expect_messages_to_fit(plans, choice, call, cluster, counts);
      ++proved[&algorithm];
      with_lanes += choice.estimate.cut.lanes > 1, with_slices += choice.estimate.cut.slices > 1;
    }
  }
  EXPECT_EQ(proved.size(), all_algorithms().size() - 1);
  EXPECT_GT(std::min(with_lanes, with_slices), 50);
}

TEST(Checker, ProvesThePooledAlltoallWithSeveralLanes) {
  for (const int radix : {2, 3, 7}) {
    const Cluster cluster = cluster_of(labels_of(7, 30, Placement::round_robin), 400);
    const Call call{.count = 8, .kind = alltoall, .in_place = radix == 3};
    const Choice choice = fit(*find_algorithm(alltoall, "pooled"), {call, cluster, radix});
    ASSERT_GT(choice.estimate.cut.lanes, 1);
    EXPECT_EQ(checker::check(plans_of(choice, call, cluster), call, false), "");
  }
}

// Runs the plans on one element, with a sum that remembers how it was formed.
uint64_t order_at(size_t element, const Call& call, const Cluster& cluster) {
  const Choice choice = choose(call, cluster, {});
  const std::vector<Plan> plans = plans_of(choice, call, cluster);
  const Segments none;
  const Layout layout(call, plans[0].cut, choice.chunk, none, none);
  int part = call.segmented() ? cluster.size - 1 : 0;
  for (; !call.segmented(); ++part) {
    const Extent extent = layout.extent({part}, Buffer::output);
    const size_t offset = element - extent.start, block = offset / extent.stride;
    if (element >= extent.start && block < extent.blocks &&
        offset % extent.stride < (block + 1 == extent.blocks ? extent.last : extent.length))
      break;
  }
  return checker::order_of(plans, call, call.kind == reduce ? call.root : cluster.size - 1, part);
}

TEST(AcrossHosts, WhatWasTimedNeverChangesTheOrderOfFloats) {
  std::mt19937 random(2);
  int steered = 0;
  for (int round = 0; round < 150; ++round) {
    Cluster cluster = random_cluster(random);
    const Call call{.count = 1 + random() % (size_t{2} << random() % 22),
                    .root = 1,
                    .kind = std::array{allreduce, reduce, reduce_scatter, scan}.at(round % 4),
                    .dtype = TUTTI_FLOAT32};
    const size_t element = random() % call.count;
    std::set<uint64_t> orders;
    std::set<const Algorithm*> algorithms;
    for (const double megabits : {10, 1000, 400'000}) {
      cluster.timed = at_rate(megabits);
      orders.insert(order_at(element, call, cluster));
      algorithms.insert(choose(call, cluster, {}).algorithm);
    }
    EXPECT_EQ(orders.size(), 1) << name(call.kind) << " in round " << round;
    steered += algorithms.size() > 1;
  }
  EXPECT_GT(steered, 5);
}

// Through one host's port, in the busier direction.
struct Port {
  double bytes = 0;
  size_t messages = 0, most_for_a_host = 0, longest = 0;
};

Port port_of(int host, const Choice& choice, const Call& call, const Cluster& cluster,
             const std::vector<size_t>& counts) {
  std::array<Port, 2> ways;
  std::map<std::pair<bool, int>, size_t> by_host;
  const Segments all{counts, std::vector<size_t>(counts.size())};
  for (const int rank : cluster.hosts.domains[host]) {
    const Plan plan = make_plan(choice, call, cluster, rank, counts);
    const Segments own{{call.varied ? counts[rank] : 0}, {0}};
    const Layout layout(call, plan.cut, choice.chunk, call.kind == allgather ? own : all,
                        call.kind == allgather ? all : own, plan.slots);
    for (const Step& step : plan.steps) {
      for (const bool out : {false, true}) {
        for (const Place& place : out ? step.sinks : step.sources) {
          if (!place.remote() || cluster.near(rank, place.peer)) continue;
          const Extent extent = layout.extent(step);
          Port& way = ways.at(out);
          way.bytes += static_cast<double>(extent.total() * call.width());
          way.messages += extent.blocks;
          way.longest = std::max(way.longest, std::min(extent.length, extent.total()) * call.width());
          way.most_for_a_host =
              std::max(way.most_for_a_host, by_host[{out, cluster.hosts.domain_of[place.peer]}] += extent.blocks);
        }
      }
    }
  }
  return {std::max(ways[0].bytes, ways[1].bytes), std::max(ways[0].messages, ways[1].messages),
          std::max(ways[0].most_for_a_host, ways[1].most_for_a_host), std::max(ways[0].longest, ways[1].longest)};
}

// Of a large job, only the first and the last host are counted.
Port busiest(Call call, const Cluster& cluster, const Preferences& preferences = {}) {
  const std::vector<size_t> counts(call.varied ? cluster.size : 0, call.count);
  if (call.varied) call.count = 0;
  const Choice choice = choose(call, cluster, preferences, counts);
  Port most;
  for (int host = 0; host<cluster.host_count(); host += cluster.size> 200 ? cluster.host_count() - 1 : 1) {
    const Port port = port_of(host, choice, call, cluster, counts);
    most = {std::max(most.bytes, port.bytes), std::max(most.messages, port.messages),
            std::max(most.most_for_a_host, port.most_for_a_host), std::max(most.longest, port.longest)};
  }
  return most;
}

std::vector<Call> calls_of(const Cluster& cluster, size_t vector, size_t part) {
  std::vector<Call> calls;
  for (const Collective kind :
       {broadcast, allreduce, reduce, reduce_scatter, allgather, alltoall, gather, scatter, scan}) {
    Call call{.root = cluster.size / 3, .kind = kind, .dtype = TUTTI_FLOAT32, .in_place = kind == broadcast};
    call.count = (call.segmented() ? part : vector) / sizeof(float);
    if (kind != scan || cluster.consecutive) calls.push_back(call);
    if (kind == allgather || kind == reduce_scatter) calls.push_back(call), calls.back().varied = true;
  }
  return calls;
}

std::string title(const Call& call, const Cluster& cluster) {
  return (testing::Message() << name(call.kind) << (call.varied ? "v" : "") << " on " << cluster.size << " ranks of "
                             << cluster.host_count() << " hosts")
      .GetString();
}

void expect_least_bytes(const Cluster& cluster) {
  for (const Call& call : calls_of(cluster, size_t{64} << 20, 256 << 10))
    EXPECT_LE(busiest(call, cluster).bytes, 1.02 * least_bytes(call, cluster)) << title(call, cluster);
}

// A round of radix k is k - 1 messages. A reduction's result may go to a host that has had a partial one.
void expect_few_messages(const Cluster& cluster) {
  const int hosts = cluster.host_count();
  for (const Call& call : calls_of(cluster, 4, 4)) {
    const Port port = busiest(call, cluster);
    EXPECT_LE(port.most_for_a_host, call.reduces() ? 2 : 1) << title(call, cluster);
    // Once a host's parts for another fill a message, further rounds would only send them again.
    const bool full = call.kind == alltoall && cluster.hosts.largest > 8;
    EXPECT_LE(port.messages, full ? hosts - 1 : std::min(hosts, 7 * ceil_log(hosts, 8)) + 2) << title(call, cluster);
  }
}

TEST(AcrossHosts, LargeCallsSendTheLeastBytesAndSmallOnesFewMessages) {
  for (const auto& [hosts, each] : {std::pair(2, 2), {3, 8}, {6, 1}, {5, 3}, {16, 4}, {64, 2}}) {
    for (const Placement placement : {Placement::blocks, Placement::round_robin, Placement::shuffled}) {
      for (const double megabits : {40, 100'000}) {
        const Cluster cluster = cluster_of(labels_of(hosts, each, placement), megabits);
        expect_least_bytes(cluster);
        expect_few_messages(cluster);
      }
    }
  }
}

// scripts/test runs it, and make check does not.
TEST(Checker, DISABLED_CountsTheTrafficOf64HostsOf128Ranks) {
  const Cluster cluster = cluster_of(labels_of(64, 128, Placement::blocks), 100'000);
  expect_least_bytes(cluster);
  expect_few_messages(cluster);
}

TEST(AcrossHosts, RankOrderCostsNoBytesWhereTheRanksAllowThat) {
  const Cluster cluster = cluster_of(labels_of(5, 4, Placement::blocks), 400);
  for (Call call : calls_of(cluster, 16 << 20, 1 << 20)) {
    if (!call.reduces()) continue;
    if (call.kind != scan) {
      EXPECT_LE(busiest(call, cluster, {.reproducible = true}).bytes, 1.01 * least_bytes(call, cluster))
          << title(call, cluster);
    }
    call.ordered = true;
    EXPECT_LE(busiest(call, cluster).bytes, 1.01 * least_bytes(call, cluster)) << title(call, cluster);
  }
}

// Each rank's input must then leave its host, but the result still enters once.
TEST(AcrossHosts, AnOrderedAllreduceOnScatteredRanksSpreadsItsResultOnce) {
  const Cluster cluster = cluster_of(labels_of(3, 4, Placement::round_robin), 400);
  const Call call{.count = 3 << 20, .kind = allreduce, .ordered = true};
  EXPECT_EQ(busiest(call, cluster).bytes, (4 + 1) * (2 << 20));
}

TEST(AcrossHosts, BlocksOnTheNetworkFollowItsRateAndNotSharedMemory) {
  const std::vector<int> labels = labels_of(2, 65, Placement::blocks);
  for (const Call& call : calls_of(cluster_of(labels, 1), size_t{1} << 30, 1 << 20)) {
    if (call.kind == scan) continue;
    EXPECT_GT(busiest(call, cluster_of(labels, 100'000)).longest, kChunks.remote / 2) << name(call.kind);
    if (call.kind == gather || call.kind == scatter) continue;
    EXPECT_LE(busiest(call, cluster_of(labels, 40)).longest, kChunks.local) << name(call.kind);
  }
}

}  // namespace
