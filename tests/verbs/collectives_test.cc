// The whole library on the strict device.
#include "tests/verbs/checked_job.h"
#include "tests/verbs/link_pair.h"
#include "tests/verbs/rounds.h"

namespace support {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using tutti::core::text;

class Collectives : public testing::TestWithParam<strict::Profile> {};
INSTANTIATE_TEST_SUITE_P(, Collectives, testing::ValuesIn(strict::kProfiles),
                         [](const auto& info) { return info.param.name; });

// Every job's call numbers and link counters start just below their wrap, and cross it within its first seeds.
TEST_P(Collectives, MatchTheReferenceOverSeeds) {
  constexpr uint64_t kSeedsPerJob = 25;
  constexpr std::array kRanks{2, 3, 5, 8, 4, 7, 2, 13, 6, 9, 3, 16, 5, 2, 27, 4, 3, 11, 6};
  const std::vector<Round> rounds = algorithm_rounds();
  for (uint64_t index = 0; index * kSeedsPerJob < tutti::core::seed_count(100); ++index) {
    JobSpec spec{index % 40 == 39 ? 64 : kRanks[index % kRanks.size()], index % 4 == 1 ? 2 : 1};
    // Room for the least rings only, for some pinned buffers, or for everything.
    if (index % 3 != 0) spec.locked_limit = index % 3 == 1 ? spec.ranks * (100 << 10) : 8 << 20;
    spec.settings = text("TUTTI_TIMEOUT=20s;", index % 5 < 3 ? "TUTTI_CHUNK=4k;" : "",
                         index % 4 == 3 ? "" : rounds[(index - index / 4) % rounds.size()].setting);
    CheckedJob job(GetParam(), spec);
    job.connect_all();
    for (uint64_t seed = index * kSeedsPerJob; seed < (index + 1) * kSeedsPerJob; ++seed) {
      job.fabric.reseed(seed);
      ASSERT_THAT(job.run(random_calls(seed, spec.ranks), seed), IsEmpty())
          << "seed " << seed << ", " << spec.ranks << " ranks, " << spec.settings;
    }
  }
}

TEST_P(Collectives, WorkWithLazyLinksAndSleepingRanks) {
  CheckedJob job(GetParam(), {5, 2});
  job.in_threads([](tutti_comm* comm, int rank) {
    std::mt19937_64 random(1);
    for (int call = 0; call < 40; ++call) {
      if (call % 8 == rank) usleep(10000);
      ASSERT_EQ(Trial(comm, random_case(random, 5, 1 << 18)).run(), "");
    }
  });
}

TEST(StrictDevice, RepeatsARunFromItsSeed) {
  const auto history = [](uint64_t seed) {
    CheckedJob job(strict::kProfiles[0], {3, 2});
    job.connect_all();
    job.fabric.reseed(seed);
    EXPECT_THAT(job.run({{.count = 300000}, {.call = Call::alltoall, .count = 50000}}, 1), IsEmpty());
    return job.fabric.history();
  };
  EXPECT_EQ(history(1), history(1));
  EXPECT_NE(history(1), history(2));
}

TEST(Counters, ASmallAllreduceIsOneRequestAndNoHandshake) {
  CheckedJob job(strict::kProfiles[1], {});
  const Case call{.count = 2, .memory = Memory::registered};
  job.connect_all();
  ASSERT_THAT(job.run({call}, 0), IsEmpty());
  const Tally tally(job);
  for (int seed = 0; seed < 500; ++seed) ASSERT_THAT(job.run({call}, seed), IsEmpty());
  EXPECT_EQ(tally["verbs_requests"], 2 * 500);
  EXPECT_EQ(tally["control_messages"], 0);
  EXPECT_EQ(job.fabric.traffic(0, 0).inline_requests, 502U);
}

TEST(Counters, CallsLikeTheLastOfTheirKindSendNoHeader) {
  CheckedJob job(strict::kProfiles[0], {});
  const std::vector<Case> calls{{.count = 2}, {.call = Call::barrier}};
  job.connect_all();
  const Tally tally(job);
  for (int seed = 0; seed < 600; ++seed) ASSERT_THAT(job.run(calls, seed), IsEmpty());
  // The 1,200 calls start just below the wrap, and so fall into four runs of 512 numbers.
  EXPECT_EQ(tally["verbs_bytes_posted"], 2 * (600 * 8 + 2 * 4 * 32));
}

TEST(ALateRank, FindsItsBlocksWaitingAndStillSeesAMismatch) {
  CheckedJob job(strict::kProfiles[0], {3});
  job.connect_all();
  job.fabric.set_prompt(true);
  for (int call = 0; call < 4; ++call) {
    const size_t own_count = call < 3 ? 2 : 1;
    std::array<std::array<int32_t, 2>, 3> data{{{call, 1}, {10, 20}, {100, 200}}};
    std::array<tutti_request*, 3> requests{};
    for (const int rank : {1, 2})
      tutti_iallreduce(job.comm(rank), &data[rank], &data[rank], 2, TUTTI_INT32, TUTTI_SUM, &requests[rank]);
    tutti_progress(job.comm(0));
    const tutti_status status =
        tutti_allreduce(job.comm(0), data.data(), data.data(), own_count, TUTTI_INT32, TUTTI_SUM);
    EXPECT_EQ(status, own_count == 2 ? TUTTI_OK : TUTTI_ERR_MISMATCH);
    for (const int rank : {1, 2}) job.comm(rank), tutti_request_free(requests[rank]);
    if (own_count == 2) {
      EXPECT_THAT(data, testing::Each(testing::ElementsAre(110 + call, 221)));
    }
  }
}

void expect_efficient(int ranks, bool prompt) {
  constexpr size_t kBytes = 64 << 20;
  CheckedJob job(strict::kProfiles[0], {ranks});
  job.connect_all();
  job.fabric.set_prompt(prompt);
  const Tally tally(job);
  ASSERT_THAT(job.run({{.count = kBytes / 4, .memory = Memory::registered}}, 0), IsEmpty());
  const double posted = tally["verbs_bytes_posted"] / (2.0 * kBytes * (ranks - 1));
  const double per_doorbell = tally["verbs_requests"] / tally["verbs_doorbells"];
  const double per_completion = tally["verbs_requests"] / tally["verbs_send_completions"];
  std::cout << ranks << " ranks, " << (prompt ? "prompt, " : "delayed, ") << tutti_last_algorithm(job.comm(0)) << ": "
            << posted << " of the least bytes, " << per_doorbell << " requests a doorbell, " << per_completion
            << " a completion\n";
  EXPECT_NEAR(posted, 1, 0.01);
  EXPECT_EQ(tally["bytes_copied"], 0);
  EXPECT_GE(per_doorbell, 4);
  EXPECT_GE(per_completion, 4);
}

TEST(Counters, ALargeAllreduceIsChainedAndNotCopied) { expect_efficient(2, false); }

// Run by strict.sh.
TEST(Counters, DISABLED_TheSameHoldsWithMoreRanks) {
  expect_efficient(3, true);
  for (const int ranks : {4, 8}) expect_efficient(ranks, false);
}

// The rings hold fewer blocks than a call has in flight, and fill in both directions.
TEST(LockedMemory, ABufferWithinTheLimitIsNotCopied) {
  CheckedJob job(strict::kProfiles[0], {.locked_limit = 6 << 20});
  job.connect_all();
  const Tally tally(job);
  for (int seed = 0; seed < 5; ++seed) {
    job.fabric.reseed(seed);
    ASSERT_THAT(job.run({{.count = 3 << 18, .in_place = true, .memory = Memory::registered}}, seed), IsEmpty());
  }
  EXPECT_EQ(tally["bytes_copied"], 0);
}

TEST(LockedMemory, ABufferBeyondTheLimitIsStagedWithOneWarning) {
  CheckedJob job(strict::kProfiles[0], {.locked_limit = 8 << 20, .settings = "TUTTI_LOG=warn"});
  job.connect_all();
  testing::internal::CaptureStderr();
  const auto errors = job.run(std::vector<Case>(2, {.count = 3 << 20, .memory = Memory::registered}), 0);
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_THAT(errors, IsEmpty());
  EXPECT_THAT(warnings,
              HasSubstr("cannot pin 12 MiB on card0, so its data is copied: the locked-memory limit is 8 MiB"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 2) << "one for each rank";
}

}  // namespace
}  // namespace support
