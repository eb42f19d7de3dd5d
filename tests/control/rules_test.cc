// The control plane's rules, on the simulator.
#include <gmock/gmock.h>

#include "lib/control/membership.h"
#include "tests/control/simulator.h"

namespace {

using namespace simulation;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Three hosts of two ranks, of which the last is cut off.
Scenario outage(Duration lasts, Duration limit = 60s) {
  return {1, 3, {0, 0, 1, 1, 2, 2}, limit, 30s, 2ms, {{Scenario::kStart, Scenario::kStart + lasts, {1, 1, 2}, false}}};
}

TEST(Rules, AThousandSeedsKeepEveryPromise) {
  for (uint64_t seed = 1; seed <= 1000; ++seed) {
    const Scenario scenario = Scenario::draw(seed);
    ASSERT_EQ(violation(scenario, simulate(scenario)), "") << scenario.describe();
  }
}

// A deadline that is shorter than the time to the alarm; a majority of which no two are neighbours; a question that
// a short cut holds up; a decision that is lost with a member.
TEST(Rules, HoldInRareCases) {
  for (const uint64_t seed : {140978, 568845, 200455, 339071, 427043}) {
    const Scenario scenario = Scenario::draw(seed);
    EXPECT_EQ(violation(scenario, simulate(scenario)), "") << scenario.describe();
  }
}

// No drawn history depends on this rule.
TEST(Rules, ARankThatWasOutOfTouchTakesNoRefusalForAnExit) {
  struct Quiet final : Environment {
    Time now() const override { return Scenario::kStart; }
    void transmit(int /*peer*/, const message::Any& /*message*/) override {}
    void offer(int /*peer*/, const message::Gossip& /*gossip*/) override {}
    void probe(int /*peer*/) override {}
    std::vector<int> connected() const override { return {}; }
    void report(int /*peer*/, message::Any /*news*/) override {}
    void warn(const std::string& /*text*/) override {}
  } network;
  const Roster roster = [] {
    Roster made{.rank = 0, .keepalive = 60s};
    for (const uint64_t host : {0, 0, 1}) made.members.push_back({"h", 0, host});
    return made;
  }();
  Membership membership(roster, network);
  EXPECT_TRUE(membership.believes_refusal(2, true));
  membership.suspended(40s);
  EXPECT_FALSE(membership.believes_refusal(2, true));
  EXPECT_TRUE(membership.believes_refusal(1, true)) << "on its own host";
}

TEST(Rules, HoldFor1024Ranks) {
  Scenario scenario = outage(kForever, 4s);
  scenario.hosts = 64;
  scenario.host_of.clear();
  for (int rank = 0; rank < 1024; ++rank) scenario.host_of.push_back(rank / 16);
  scenario.cuts[0].sides.assign(64, 2);
  scenario.cuts[0].sides[0] = 1;
  const History history = simulate(scenario);
  EXPECT_EQ(violation(scenario, history), "");
  EXPECT_EQ(history.ranks[1023].members.size(), 1008);
}

TEST(Rules, ASeedReplaysExactly) {
  std::set<uint64_t> digests;
  for (uint64_t seed = 1; seed <= 30; ++seed) {
    const uint64_t digest = simulate(Scenario::draw(seed)).digest;
    EXPECT_EQ(simulate(Scenario::draw(seed)).digest, digest);
    digests.insert(digest);
  }
  EXPECT_GT(digests.size(), 15);
}

TEST(Rules, SilenceIsAWarningAfter10SecondsAndADeathAfter60) {
  EXPECT_THAT(simulate(outage(9s)).ranks[0].warnings, IsEmpty());
  const History pause = simulate(outage(59s));
  EXPECT_THAT(pause.removals, IsEmpty());
  EXPECT_THAT(pause.ranks[0].warnings, ElementsAre(HasSubstr("host h2 ")));
  EXPECT_THAT(pause.ranks[4].warnings, ElementsAre(HasSubstr("hosts h0, h1 ")));
  for (const int rank : {1, 2, 3, 5}) EXPECT_THAT(pause.ranks[rank].warnings, IsEmpty());

  const History loss = simulate(outage(150s));
  ASSERT_FALSE(loss.removals.empty());
  EXPECT_GE(loss.removals.front().at, Scenario::kStart + 60s);
  EXPECT_LE(loss.removals.back().at, Scenario::kStart + 70s);
  EXPECT_THAT(loss.ranks[0].members, ElementsAre(0, 1, 2, 3));
  EXPECT_FALSE(loss.ranks[4].working);
}

TEST(Rules, AMinorityGoesOnOnlyByChoice) {
  Scenario scenario = outage(150s);
  scenario.minority = true;
  const History history = simulate(scenario);
  EXPECT_THAT(history.ranks[4].members, ElementsAre(4, 5));
  EXPECT_THAT(violation(scenario, history), HasSubstr("different communicators"));
}

}  // namespace
