// Machines that are described and not present: what the chosen plans move between their packages, and who may spin.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "collectives/layout.h"
#include "collectives/select.h"
#include "lib/bootstrap/cores.h"
#include "lib/topology/topology.h"

namespace {

using namespace tutti::plan;
using namespace tutti::core;

constexpr size_t kChunk = 8 << 10, kLine = 64;

// Of a core, on a machine whose packages, NUMA nodes and last-level caches have so many consecutive cores each.
Surroundings around(int core, std::array<int, 3> sizes) {
  const auto part = [&](int size) {
    return Processors(std::to_string(core / size * size) + "-" + std::to_string(core / size * size + size - 1));
  };
  return {.package = part(sizes[0]), .node = part(sizes[1]), .level3 = part(sizes[2])};
}

struct Host {
  const char* name;
  std::array<int, 3> sizes;
  int cores, packages, levels;
  int stride = 1;  // between the cores of successive ranks
};
void PrintTo(const Host& host, std::ostream* out) { *out << host.name; }

// A rank is bound to each core.
class BigHost : public testing::TestWithParam<Host> {
 protected:
  BigHost() {
    std::vector<Locality> localities(GetParam().cores);
    for (int rank = 0; rank < GetParam().cores; ++rank)
      localities[rank] = around(core_of(rank), GetParam().sizes).locality(Processors(std::to_string(core_of(rank))));
    cluster_ = {std::vector<int>(GetParam().cores), Costs().shm, Costs().verbs, {kChunk}, localities};
  }

  static int core_of(int rank) { return rank * GetParam().stride % GetParam().cores; }
  static int package_of(int rank) { return core_of(rank) / (GetParam().cores / GetParam().packages); }

  struct Crossing {
    size_t bytes = 0, lines = 0;  // a message's cell is a line too
  };
  // Every message counts, even one whose slot a neighbour of its reader has already fetched.
  Crossing between_packages(const Call& call, const char* forced = nullptr) const {
    Preferences preferences;
    if (forced) preferences.forced.at(static_cast<size_t>(call.kind)) = find_algorithm(call.kind, forced);
    const Choice choice = choose(call, cluster_, preferences);
    const Segments none;
    const Layout layout(call, choice.estimate.cut, choice.chunk, none, none);
    Crossing crossing;
    for (int rank = 0; rank < cluster_.size; ++rank) {
      for (const Step& step : make_plan(choice, call, cluster_, rank).steps) {
        const Extent extent = layout.extent(step);
        const size_t bytes = extent.total() * call.width();
        for (const Place& sink : step.sinks) {
          if (!sink.remote() || package_of(sink.peer) == package_of(rank)) continue;
          crossing.bytes += bytes;
          crossing.lines += extent.blocks + (bytes > kLine / 2 ? (bytes + kLine - 1) / kLine : 0);
        }
      }
    }
    std::cout << name(call.kind) << " of " << call.count * call.width() << " B by " << choice.algorithm->name << ": "
              << crossing.bytes << " B and " << crossing.lines << " lines cross\n";
    return crossing;
  }

  Cluster cluster_;
};

TEST_P(BigHost, HasALevelForEachPartThatJoinsOthers) {
  ASSERT_EQ(std::ssize(cluster_.levels), GetParam().levels);
  EXPECT_EQ(cluster_.levels.back().largest, GetParam().packages);
}

// Data must reach each further package once, and a reduction must leave each as well. A tiny call takes fewer rounds by
// having every package tell every other.
TEST_P(BigHost, MovesTheLeastBetweenPackages) {
  constexpr size_t kLarge = 16 << 20;
  const size_t others = GetParam().packages - 1;
  const Call broadcast{.count = 8, .root = 77, .kind = Collective::broadcast, .in_place = true};
  const Call allreduce{.count = 2, .kind = Collective::allreduce, .dtype = TUTTI_FLOAT32};
  const auto large = [](Call call) { return call.count = kLarge / call.width(), call; };

  EXPECT_EQ(between_packages(broadcast).lines, others);
  EXPECT_EQ(between_packages(large(broadcast)).bytes, others * kLarge);
  EXPECT_LE(between_packages({}).lines, others * (others + 1));
  EXPECT_LE(between_packages(allreduce).lines, others * (others + 1));
  const Crossing summed = between_packages(large(allreduce));
  EXPECT_EQ(summed.bytes, 2 * others * kLarge);
  EXPECT_LT(summed.lines, 3 * others * kLarge / kLine);
  EXPECT_GT(between_packages(allreduce, "radix").lines, 10 * others);
}

INSTANTIATE_TEST_SUITE_P(, BigHost,
                         testing::Values(Host{"chiplets", {128, 32, 8}, 256, 2, 4},
                                         Host{"scattered", {192, 192, 16}, 384, 2, 3, 193},
                                         Host{"split_cache", {64, 32, 64}, 128, 2, 3},
                                         Host{"four_packages", {28, 28, 28}, 112, 4, 2}),
                         [](const auto& info) { return info.param.name; });

TEST(Locality, OfAThreadThatMayLeaveAPartIsNone) {
  EXPECT_EQ(around(29, {16, 8, 4}).locality(Processors("29")), (Locality{16, 24, 28}));
  EXPECT_EQ(around(9, {16, 8, 4}).locality(Processors("8-15")), (Locality{0, 8, -1}));
  EXPECT_EQ(around(9, {16, 8, 4}).locality(Processors("0-31")), (Locality{-1, -1, -1}));
}

Cores on(std::initializer_list<int> cpus, CpuQuota quota = {}, uint64_t kernel = 1) {
  Cores cores{kernel, {}, quota};
  for (const int cpu : cpus) cores.allowed.set(cpu);
  return cores;
}

TEST(Spinning, FollowsTheAffinityMasks) {
  std::vector<Cores> one_each(384);
  for (int cpu = 0; Cores & cores : one_each) cores = on({cpu++});
  EXPECT_FALSE(share_cores(one_each, 300).crowded || share_cores(one_each, 300).any_crowded());
  const std::array uneven{on({0}), on({0}), on({1, 2, 3}), on({0}, {}, 2)};
  EXPECT_TRUE(share_cores(uneven, 0).crowded);
  EXPECT_FALSE(share_cores(uneven, 2).crowded || share_cores(uneven, 3).crowded);
  const std::array three_on_two{on({0, 1}), on({0, 1}), on({0, 1}), on({0}, {}, 2)};
  EXPECT_TRUE(share_cores(three_on_two, 0).crowded && share_cores(three_on_two, 3).any_crowded());
}

TEST(Spinning, FollowsTheQuotaThatRanksShare) {
  const std::array ranks{on({0}, {1.5, 7}), on({1}, {1.5, 7}), on({2}, {1.5, 8}), on({3}, {0.5, 9}), on({4})};
  for (const int rank : {0, 1, 2, 3, 4}) EXPECT_EQ(share_cores(ranks, rank).rationed, rank < 2 || rank == 3) << rank;
}

TEST(Quota, IsTheTightestOfEitherVersion) {
  const std::filesystem::path root = testing::TempDir() + "quota" + std::to_string(getpid());
  const auto write = [&](const char* path, const char* content) {
    create_directories((root / path).parent_path());
    std::ofstream(root / path) << content;
  };
  write("proc/self/cgroup", "0::/pod/job\n");
  write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root).cores, 0);
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(cpu_quota(root).cores, 2.5);
  write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cpu_quota(root).cores, 0);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(cpu_quota(root).cores, 0.5);
  remove_all(root);
}

}  // namespace
