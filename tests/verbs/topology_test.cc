// Questions to hwloc, on machines that are described and not present.
#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/error.h"
#include "lib/topology/machine.h"

namespace tutti::core {
namespace {

constexpr const char* kServer = "package:2 numa:2 l3:1(size=33554432) l2:4(size=2097152) l1d:1(size=49152) core:1 pu:2";

TEST(Machine, ReadsCachesAndCounts) {
  EXPECT_EQ(Machine(kServer).summary(), "2 packages, 4 NUMA nodes, 16 cores, 32 threads; caches 48 KiB, 2 MiB, 32 MiB");
  EXPECT_EQ(Machine("core:2 pu:1").caches().level1, 32U << 10);
  EXPECT_THROW(Machine("nonsense:"), Error);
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
  Machine::here().place(memory, 0);
  ASSERT_EQ(ask(), 0);
  EXPECT_NE(policy, MPOL_DEFAULT);
}

}  // namespace
}  // namespace tutti::core
