// Links that fall back, heal and return, with the whole library on the strict device.
#include "tests/verbs/checked_job.h"
#include "tests/verbs/link_pair.h"

namespace support {
namespace {

using namespace std::chrono_literals;
using strict::Cable;
using strict::Fault;
using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using tutti::core::Clock;
using tutti::core::text;

constexpr auto kSettings = "TUTTI_TIMEOUT=20s;TUTTI_CHUNK=4k;TUTTI_REPRODUCIBLE=1;";
// A rank then asks sooner after one that has finished its call, and is not looking at its card.
constexpr auto kAskSoon = "TUTTI_STALL_WARNING=15ms";
constexpr Case kLarge{.count = 12000, .memory = Memory::registered, .rough = true};

std::string path(const StrictJob& job, int rank = 0, int peer = 1) {
  std::array<char, 4096> text{};
  EXPECT_EQ(tutti_path(job.comm(rank), peer, text.data(), text.size(), nullptr), TUTTI_OK);
  return text.data();
}

// Under a stream of validated calls.
testing::AssertionResult comes_true(const StrictJob& job, const std::function<bool()>& holds, const Case& call) {
  for (const auto deadline = Clock::now() + 30s; Clock::now() < deadline;) {
    if (holds()) return testing::AssertionSuccess();
    if (const auto errors = job.run({call}, 0); !errors.empty())
      return testing::AssertionFailure() << errors.begin()->second;
  }
  return testing::AssertionFailure() << "it did not; the path is " << path(job);
}

// A fault may strike a message that has arrived, so the calls can end before anyone notices.
testing::AssertionResult heals_once(const StrictJob& job, const Tally& tally) {
  return comes_true(job, [&] { return tally["links_healed"] == 2; }, {.call = Call::barrier});
}

class Warnings {
 public:
  Warnings() { testing::internal::CaptureStderr(); }
  Warnings(const Warnings&) = delete;
  Warnings& operator=(const Warnings&) = delete;
  ~Warnings() {
    if (!taken_) only();
  }

  std::string only() {
    taken_ = true;
    std::string all = testing::internal::GetCapturedStderr();
    EXPECT_EQ(std::ranges::count(all, '\n'), 1) << all;
    return all;
  }

 private:
  bool taken_ = false;
};

// ---- Setting up ----

TEST(Fallback, CrossedRailsTakeTheNextPairOfPorts) {
  auto hosts = tutti::core::two_hosts(2);
  std::swap(hosts[1].cards[0].network, hosts[1].cards[1].network);
  CheckedJob job(strict::kProfiles[0], {.settings = text(kSettings, "TUTTI_LOG=warn"), .hosts = hosts});
  Warnings warnings;
  ASSERT_THAT(job.run({kLarge}, 0), IsEmpty());
  EXPECT_THAT(warnings.only(), AllOf(HasSubstr("falls back to verbs"), HasSubstr("does not answer")));
  EXPECT_THAT(path(job), testing::ContainsRegex("^verbs, card(0[^;]* here and card1|1[^;]* here and card0)"));
}

TEST(Fallback, FilteredPortsGiveWayToTcpWithinSecondsAndWithOneWarning) {
  CheckedJob job(strict::kProfiles[0], {.ranks = 3, .settings = text(kSettings, "TUTTI_LOG=warn"), .automatic = true});
  job.fabric.set_cable(2, 0, Cable::filtered);
  Warnings warnings;
  const auto began = Clock::now();
  job.connect_all();
  EXPECT_LT(Clock::now() - began, 7s) << "which is how long a card retries";
  ASSERT_THAT(job.run({kLarge, {.call = Call::alltoall, .count = 100000}}, 0), IsEmpty());
  EXPECT_THAT(warnings.only(), AllOf(HasSubstr("falls back to tcp"), HasSubstr("no answer within 2 s")));
  EXPECT_STREQ(tutti_transport(job.comm(0), 1), "verbs");
  EXPECT_STREQ(tutti_transport(job.comm(0), 2), "tcp");
  EXPECT_THAT(path(job, 0, 2), AllOf(HasSubstr("127.0.0.1"), HasSubstr("fallback"), HasSubstr("card0:1")));
  EXPECT_EQ(counter(job.comm(2), "link_fallbacks"), 2U);
}

TEST(Fallback, VerbsByNameRefusesTcp) {
  CheckedJob job(strict::kProfiles[0], {.cards = 2, .settings = kSettings});
  for (const int card : {0, 1}) job.fabric.set_cable(1, card, Cable::cut);
  const auto errors = job.run({kLarge}, 0);
  EXPECT_EQ(errors.size(), 2U);
  for (const auto& [rank, error] : errors)
    EXPECT_THAT(error, AllOf(HasSubstr("card0:1"), HasSubstr("card1:1"), HasSubstr(", and between")));
}

// ---- Healing ----

constexpr std::array kLosses{Fault::failed_request, Fault::lost_notice, Fault::lost_acknowledgement};

class EveryPoint : public testing::TestWithParam<std::tuple<Case, bool>> {};
// In turn: one message each way; staged blocks; blocks from the caller's memory, and then placed ones; only those;
// fragments of large elements.
INSTANTIATE_TEST_SUITE_P(
    Healing, EveryPoint,
    testing::Combine(testing::Values(Case{.count = 2}, Case{.count = 6000, .memory = Memory::plain, .rough = true},
                                     kLarge, Case{.call = Call::allgather, .count = 6000, .memory = Memory::registered},
                                     Case{.count = 2, .dtype = TUTTI_OPAQUE(9001), .op = kOrdered}),
                     testing::Bool()));

TEST_P(EveryPoint, OfATransferLosesNothing) {
  auto [call, in_place] = GetParam();
  call.in_place = in_place;
  CheckedJob job(strict::kProfiles[0], {.cards = 2, .settings = text(kSettings, kAskSoon)});
  job.connect_all();
  for (const Fault fault : kLosses) {
    for (uint64_t point = 0;; ++point) {
      SCOPED_TRACE(text("fault ", static_cast<int>(fault), " at request ", point));
      const Tally tally(job);
      job.fabric.reseed(call.seed = point);
      job.fabric.inject(fault, point);
      ASSERT_THAT(job.run({call}, point), IsEmpty());
      if (job.fabric.injection_pending()) {
        EXPECT_GE(point, 2U);
        break;
      }
      ASSERT_TRUE(heals_once(job, tally));
    }
  }
}

class Healing : public testing::TestWithParam<strict::Profile> {};
INSTANTIATE_TEST_SUITE_P(, Healing, testing::ValuesIn(strict::kProfiles),
                         [](const auto& info) { return info.param.name; });

// The link comes back on the same ports, on the other rail or over TCP, in the midst of overlapping calls.
TEST_P(Healing, GivesTheRightResultOverSeeds) {
  constexpr std::array kFaults{Fault::failed_request,       Fault::lost_notice,     Fault::lost_acknowledgement,
                               Fault::lost_acknowledgement, Fault::responder_fatal, Fault::refused_post};
  for (uint64_t seed = 0; seed < tutti::core::seed_count(24); ++seed) {
    SCOPED_TRACE(text("seed ", seed));
    std::mt19937_64 random(seed);
    const bool to_tcp = seed % 3 == 2, cuts = seed % 3 != 0;
    const int ranks = cuts ? 2 : 2 + static_cast<int>(random() % 3), cards = to_tcp ? 1 : cuts || random() % 2 ? 2 : 1;
    CheckedJob job(GetParam(),
                   {.ranks = ranks, .cards = cards, .settings = text(kSettings, kAskSoon), .automatic = to_tcp});
    job.connect_all();
    std::vector<Case> calls = random_calls(seed, ranks);
    calls.insert(calls.begin() + static_cast<int>(random() % 2),
                 {.count = 30000, .in_place = random() % 2 == 0, .seed = seed, .rough = true});

    const Tally rehearsal(job);
    ASSERT_THAT(job.run(calls, seed), IsEmpty());
    const Tally tally(job);
    const Fault fault = kFaults[random() % (cuts ? 5 : 6)];
    job.fabric.reseed(seed);
    job.fabric.inject(fault, random() % static_cast<uint64_t>(rehearsal["verbs_requests"]),
                      cuts ? Cable::cut : Cable::whole);
    ASSERT_THAT(job.run(calls, seed), IsEmpty());
    ASSERT_TRUE(heals_once(job, tally));
    ASSERT_THAT(job.run(calls, seed), IsEmpty());
    EXPECT_STREQ(tutti_transport(job.comm(0), 1), to_tcp ? "tcp" : "verbs");
    EXPECT_EQ(tally["link_fallbacks"], cuts ? 2 : 0);
  }
}

TEST(Return, ToBothRailsAndThenFromTcp) {
  CheckedJob job(strict::kProfiles[0], {.cards = 2, .settings = text(kSettings, "TUTTI_LOG=warn"), .automatic = true});
  job.connect_all();
  const std::string best = path(job);
  const auto back = [&] { return path(job) == best; };
  Warnings warnings;

  job.fabric.set_cable(1, 0, Cable::unplugged);
  ASSERT_TRUE(comes_true(
      job, [&] { return !back(); }, kLarge));
  EXPECT_THAT(path(job), AllOf(testing::StartsWith("verbs, card1:1"), HasSubstr("the port there is down")));
  EXPECT_THAT(warnings.only(), AllOf(testing::ContainsRegex("failed .(it reports: )?between card0:1"),
                                     HasSubstr("now uses verbs, card1:1")));
  job.fabric.set_cable(1, 0, Cable::whole);
  ASSERT_TRUE(comes_true(job, back, kLarge));

  for (const int card : {0, 1}) job.fabric.set_cable(0, card, Cable::unplugged);
  ASSERT_TRUE(comes_true(
      job, [&] { return path(job).starts_with("tcp"); }, kLarge));
  for (const int card : {0, 1}) job.fabric.set_cable(0, card, Cable::whole);
  ASSERT_TRUE(comes_true(job, back, kLarge));
  EXPECT_EQ(counter(job.comm(0), "links_healed"), 2U);
}

TEST(Return, FromTcpIfTheNextHopWasSlowToAnswer) {
  for (const bool automatic : {true, false}) {
    CheckedJob job(strict::kProfiles[0], {.settings = text(kSettings, kAskSoon), .automatic = automatic});
    job.connect_all();
    const Tally tally(job);
    job.fabric.set_slow_neighbours(0, 0, 1);
    job.fabric.inject(Fault::failed_request, 0);
    ASSERT_TRUE(heals_once(job, tally));
    EXPECT_EQ(tally["link_fallbacks"], automatic ? 2 : 0);
    EXPECT_TRUE(comes_true(
        job, [&] { return path(job).starts_with("verbs"); }, kLarge));
  }
}

TEST(Relapse, APathThatKeepsFailingIsLeftAlone) {
  CheckedJob job(strict::kProfiles[0], {.settings = kSettings, .automatic = true});
  job.connect_all();
  for (int failures = 0; failures < 4; ++failures) {
    EXPECT_STREQ(tutti_transport(job.comm(0), 1), "verbs");
    const Tally tally(job);
    job.fabric.inject(Fault::failed_request, 0);
    ASSERT_TRUE(heals_once(job, tally));
  }
  EXPECT_STREQ(tutti_transport(job.comm(0), 1), "tcp");
}

// Its card fails only after the call has returned, and a receive from any source asks no rank how it is.
TEST(Unattended, ASenderThatHasReturnedOrLeftStillDelivers) {
  for (const bool leaves : {false, true}) {
    CheckedJob job(strict::kProfiles[0], {.settings = kSettings});
    job.connect_all();
    job.fabric.inject(Fault::failed_request, 0);
    int64_t sent = 42, received = 0;
    ASSERT_EQ(tutti_send_bytes(job.comm(0), &sent, sizeof sent, 1, 0), TUTTI_OK);
    if (leaves) tutti_destroy(job.comm(0)), job.world->comm(0) = nullptr;
    ASSERT_EQ(tutti_recv_bytes(job.comm(1), &received, sizeof received, TUTTI_ANY_SOURCE, 0, nullptr), TUTTI_OK)
        << tutti_last_error();
    EXPECT_EQ(received, sent);
  }
}

TEST(PortDown, AStalledCallDoesNotWaitForTheCardToGiveUp) {
  for (const int cards : {1, 2}) {
    CheckedJob job(strict::kProfiles[0], {.cards = cards, .settings = text(kSettings, kAskSoon), .automatic = true});
    job.connect_all();
    job.fabric.set_cable(1, 0, Cable::retrying);
    ASSERT_THAT(job.run({kLarge}, 0), IsEmpty());
    EXPECT_THAT(path(job), testing::StartsWith(cards == 1 ? "tcp" : "verbs, card1:1"));
  }
}

// The sender has returned from its call, so only the receiver stalls.
TEST(PortDown, IsFoundAtEitherEnd) {
  for (const int host : {0, 1}) {
    CheckedJob job(strict::kProfiles[0], {.settings = text(kSettings, kAskSoon), .automatic = true});
    job.connect_all();
    job.fabric.set_cable(host, 0, Cable::retrying);
    int64_t sent = 42, received = 0;
    ASSERT_EQ(tutti_send_bytes(job.comm(0), &sent, sizeof sent, 1, 0), TUTTI_OK);
    ASSERT_EQ(tutti_recv_bytes(job.comm(1), &received, sizeof received, 0, 0, nullptr), TUTTI_OK) << tutti_last_error();
    EXPECT_EQ(received, sent);
  }
}

TEST(PortDown, SparesALinkThatWasIdleMeanwhile) {
  CheckedJob job(strict::kProfiles[0], {.settings = text(kSettings, kAskSoon), .automatic = true});
  job.connect_all();
  const Tally tally(job);
  job.fabric.set_cable(0, 0, Cable::retrying);
  for (int spin = 0, sender = 0; spin < 2000; ++spin) tutti_probe(job.comm(0), 0, &sender);
  job.fabric.set_cable(0, 0, Cable::whole);
  job.in_threads([](tutti_comm* comm, int rank) {
    std::this_thread::sleep_for(rank * 100ms);
    EXPECT_EQ(tutti_barrier(comm), TUTTI_OK) << tutti_last_error();
  });
  EXPECT_EQ(tally["links_healed"], 0);
}

TEST(PortDown, LeavesItToTheCardWhereTcpIsRefused) {
  CheckedJob job(strict::kProfiles[0], {.settings = text(kSettings, kAskSoon)});
  job.connect_all();
  const Tally tally(job);
  job.fabric.set_cable(0, 0, Cable::retrying);
  const std::jthread repair([&] {
    std::this_thread::sleep_for(100ms);
    job.fabric.set_cable(0, 0, Cable::whole);
  });
  EXPECT_THAT(job.run({kLarge}, 0), IsEmpty());
  EXPECT_EQ(tally["links_healed"], 0);
}

TEST(NoPath, AnOutageShorterThanTheKeepaliveIsWaitedOut) {
  CheckedJob job(strict::kProfiles[0], {.settings = kSettings});
  job.connect_all();
  job.fabric.set_cable(0, 0, Cable::unplugged);
  const std::jthread repair([&] {
    std::this_thread::sleep_for(700ms);
    job.fabric.set_cable(0, 0, Cable::whole);
  });
  EXPECT_THAT(job.run({kLarge}, 0), IsEmpty());
  EXPECT_THAT(path(job), Not(HasSubstr("fallback")));
}

TEST(NoPath, EveryRankNamesBothEndsAndTheirPorts) {
  CheckedJob job(strict::kProfiles[0], {.ranks = 3, .settings = text(kSettings, "TUTTI_KEEPALIVE=2s")});
  job.connect_all();
  job.fabric.set_cable(2, 0, Cable::cut);
  const auto errors = job.run({kLarge, {.call = Call::barrier}}, 0);
  EXPECT_EQ(errors.size(), 3U);
  for (const auto& [rank, error] : errors)
    EXPECT_THAT(error, AllOf(testing::ContainsRegex("link from rank . .* to rank ."), HasSubstr("rank 2"),
                             HasSubstr("10.0.0.3"), HasSubstr("here and card0:1"), HasSubstr("not be made again")));
}

// With its completions, a card may lose notices of blocks that their senders no longer have.
TEST(NoPath, ABrokenCompletionQueueHealsOrIsAnErrorButNeverAWrongResult) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    CheckedJob job(strict::kProfiles[seed % 3], {.settings = kSettings});
    job.connect_all();
    job.fabric.reseed(seed);
    job.fabric.inject(Fault::broken_queue, seed * 7);
    for (const auto& [rank, error] : job.run({kLarge, kLarge}, seed)) EXPECT_THAT(error, HasSubstr("card lost data"));
    EXPECT_FALSE(job.fabric.injection_pending());
  }
}

}  // namespace
}  // namespace support
