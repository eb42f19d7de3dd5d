// Every algorithm over a real device, with ranks as threads that mix plain, registered and allocated buffers.
#include <gtest/gtest.h>

#include <set>
#include <tutti/verbs/device.hpp>

#include "tests/support/world.h"
#include "tests/verbs/rounds.h"

namespace support {
namespace {

// Of four-byte elements: around the inline limits, the chunk of 4 KiB, the 16 KiB from which a part is written
// directly, and past the window of 16 blocks.
std::vector<size_t> counts(Call call, size_t ranks) {
  if (call == Call::barrier) return {0};
  const size_t parts = has_parts(call) ? 1 : ranks;
  return {0, 1, 44, 45, 1023, 1024, 1025, 4096 * parts - 1, 4096 * parts, 17 * 1024 * parts + 1};
}

// Here each rank is a host of its own.
bool needs_shared_hosts(const std::string& algorithm) {
  return std::set<std::string>{"leaders", "hierarchical", "host_pairs", "host_ring", "host_halving"}.contains(
      algorithm);
}

class EveryAlgorithm : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, EveryAlgorithm, testing::Range(2, 6), testing::PrintToStringParamName());

TEST_P(EveryAlgorithm, MatchesTheReferenceOnADevice) {
  if (tutti::verbs::DeviceList().empty())
    GTEST_SKIP() << "there is no RDMA device; tests/verbs/guest.sh runs this on Soft-RoCE";
  const int ranks = GetParam();
  for (const Round& round : algorithm_rounds()) {
    if (std::ranges::all_of(round.forced, [](const auto& one) { return needs_shared_hosts(one.second); })) continue;
    World(ranks, "TUTTI_TRANSPORT=verbs;TUTTI_CHUNK=4k;" + round.setting).run([&](tutti_comm* comm, int /*rank*/) {
      uint64_t seed = 0;
      for (const auto& [call, algorithm] : round.forced) {
        if (needs_shared_hosts(algorithm)) continue;
        std::set<std::string> used;
        for (const size_t count : counts(call, ranks)) {
          ++seed;
          const Case what{.call = call,
                          .count = count,
                          .root = static_cast<int>(seed % ranks),
                          .in_place = seed % 3 == 0,
                          .seed = seed};
          ASSERT_EQ(Trial(comm, what).run(), "");
          used.insert(tutti_last_algorithm(comm));
        }
        EXPECT_TRUE(used.contains(algorithm)) << algorithm << " never ran";
      }
      EXPECT_GT(counter(comm, "verbs_requests"), 0U);
    });
  }
}

}  // namespace
}  // namespace support
