// What Linux says of this processor, and what hwloc says of machines that are described and not present.
#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/topology/machine.h"

namespace tutti::core {
namespace {

constexpr const char* kServer = "package:2 numa:2 l3:1(size=33554432) l2:4(size=2097152) l1d:1(size=49152) core:1 pu:2";

TEST(Machine, CountsItsParts) {
  EXPECT_EQ(Machine(kServer).summary(), "2 packages, 4 NUMA nodes, 16 cores, 32 threads");
  EXPECT_EQ(Machine("nonsense:").summary(), "unknown to hwloc");
}

TEST(Surroundings, AreThoseThatHwlocFindsOnThisMachine) {
  hwloc_topology_t topology = nullptr;
  ASSERT_EQ(hwloc_topology_init(&topology), 0);
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(topology, hwloc_topology_destroy);
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  ASSERT_EQ(hwloc_topology_load(topology), 0);
  const Surroundings found = Surroundings::read("/sys/devices/system", 0, 0);
  for (hwloc_obj_t part = hwloc_get_pu_obj_by_os_index(topology, 0); part; part = part->parent) {
    const size_t bytes = hwloc_obj_type_is_dcache(part->type) ? part->attr->cache.size : 0;
    if (part->type == HWLOC_OBJ_PACKAGE) {
      EXPECT_TRUE(hwloc_bitmap_isequal(part->cpuset, found.package.get()));
    }
    if (part->type == HWLOC_OBJ_L3CACHE) {
      EXPECT_TRUE(hwloc_bitmap_isequal(part->cpuset, found.level3.get()));
    }
    if (part->type == HWLOC_OBJ_L1CACHE && bytes) {
      EXPECT_EQ(found.caches.level1, bytes);
    }
    if (part->type == HWLOC_OBJ_L2CACHE && bytes) {
      EXPECT_EQ(found.caches.level2, bytes);
    }
    EXPECT_GE(found.caches.last_level, bytes);
  }
}

TEST(Surroundings, ThatLinuxDoesNotTellHaveCommonCachesAndNoLocality) {
  const Surroundings found = Surroundings::read("/none", 0, 0);
  EXPECT_EQ(found.caches.level2, 512U << 10);
  EXPECT_EQ(found.caches.last_level, 8U << 20);
  EXPECT_EQ(found.locality(Processors("0")), (std::array{-1, -1, -1}));
}

TEST(Machine, ACardIsNearerOnTheNodeThanInThePackageThanAcross) {
  const Machine machine(kServer);
  const Processors thread("9");
  EXPECT_EQ(machine.distance(thread, Processors("8-15")), 0);
  EXPECT_GT(machine.distance(thread, Processors("0-7")), 0);
  EXPECT_GT(machine.distance(thread, Processors("16-23")), machine.distance(thread, Processors("0-7")));
  EXPECT_EQ(machine.distance(thread, Processors()), 0);
}

TEST(Machine, FindsTheOneNodeOfACard) {
  EXPECT_EQ(Machine(kServer).node_of(Processors("16-23")), 2);
  EXPECT_EQ(Machine(kServer).node_of(Processors("0-31")), -1);
  EXPECT_EQ(Machine(kServer).node_of(Processors()), -1);
}

TEST(Machine, PlacesMemoryOnANode) {
  alignas(1 << 16) static std::array<std::byte, 1 << 16> memory;
  int policy = 0;
  const auto ask = [&] { return syscall(SYS_get_mempolicy, &policy, nullptr, 0, memory.data(), MPOL_F_ADDR); };
  if (ask() != 0) GTEST_SKIP() << "this kernel or container has no memory policies";
  place_on_node(memory, 0);
  ASSERT_EQ(ask(), 0);
  EXPECT_NE(policy, MPOL_DEFAULT);
}

}  // namespace
}  // namespace tutti::core
