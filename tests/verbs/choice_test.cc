// How two hosts choose ports, GIDs and MTU, and what they say when they cannot.
#include <condition_variable>
#include <filesystem>
#include <fstream>

#include "lib/transport/verbs/ports/report.h"
#include "lib/transport/verbs/ports/survey.h"
#include "tests/verbs/link_pair.h"

namespace tutti::core {
namespace {

using strict::CardSpec;
using strict::HostSpec;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr auto kV1 = IBV_GID_TYPE_ROCE_V1;

std::vector<HostSpec> hosts_with(const CardSpec& first, const CardSpec& second) { return {{{first}}, {{second}}}; }

CardSpec infiniband(uint16_t lid, const std::string& prefix = "fe80") {
  return {.gids = {{0, {text(prefix, "::2:", lid), IBV_GID_TYPE_IB}}, {1, {prefix + "::", IBV_GID_TYPE_IB}}},
          .lid = lid};
}

// The GID index that each end connects from.
std::array<int, 2> chosen(const std::vector<HostSpec>& hosts, const VerbsSettings& settings = {}) {
  LinkPair pair(hosts);
  EXPECT_TRUE(pair.connect(settings, settings)) << pair.ends[0].error;
  return {pair.fabric.traffic(0, 0).route.grh.sgid_index, pair.fabric.traffic(1, 0).route.grh.sgid_index};
}

std::vector<bool> cards_used(const LinkPair& pair, int host, int cards) {
  std::vector<bool> used(cards);
  for (int card = 0; card < cards; ++card) used[card] = pair.fabric.traffic(host, card).bytes != 0;
  return used;
}

TEST(Choice, PrefersRoceV2OverIpv4AtWhateverIndex) { EXPECT_THAT(chosen(two_hosts()), ElementsAre(3, 5)); }

TEST(Choice, TakesGlobalIpv6WhenOneHostHasNoIpv4) {
  EXPECT_THAT(chosen(hosts_with({.gids = {{1, {"fe80::1"}}, {3, {"10.0.0.1"}}, {9, {"2001:db8:1::1"}}}},
                                {.gids = {{1, {"fe80::2"}}, {4, {"2001:db8:2::2", kV1}}, {5, {"2001:db8:2::2"}}}})),
              ElementsAre(9, 5));
}

TEST(Choice, FallsBackToLinkLocalAndThenToV1) {
  const CardSpec full = strict::roce_host(0).cards[0];
  EXPECT_THAT(chosen(hosts_with(full, {.gids = {{6, {"fe80::2", kV1}}, {7, {"fe80::2"}}}})), ElementsAre(1, 7));
  EXPECT_THAT(chosen(hosts_with(full, {.gids = {{6, {"fe80::2", kV1}}}})), ElementsAre(0, 6));
}

TEST(Choice, PrefersTheSubnetThatBothAreOn) {
  EXPECT_THAT(chosen(hosts_with({.gids = {{1, {"10.1.0.1"}}, {2, {"10.7.0.1"}}}},
                                {.gids = {{1, {"10.2.0.2"}}, {8, {"10.7.0.2"}}}})),
              ElementsAre(2, 8));
}

TEST(Choice, ManyAddressesOfOneKindDoNotHideAnother) {
  CardSpec crowded{.gids = {{30, {"2001:db8::1"}}}};
  for (int index = 0; index < 20; ++index) crowded.gids[index] = {text("10.", index, ".0.1")};
  EXPECT_THAT(chosen(hosts_with(crowded, {.gids = {{2, {"2001:db8::2"}}}})), ElementsAre(30, 2));
}

TEST(Choice, UsesAGlobalRouteOnInfinibandOnlyWhereNeeded) {
  CardSpec virtual_function = infiniband(8);
  virtual_function.needs_global_route = true;
  for (const auto& [peer, global] : {std::pair(infiniband(8), 0), {infiniband(8, "fec0"), 1}, {virtual_function, 1}}) {
    LinkPair pair(hosts_with(infiniband(7), peer));
    ASSERT_TRUE(pair.connect()) << pair.ends[0].error;
    EXPECT_EQ(pair.fabric.traffic(0, 0).route.dlid, 8);
    EXPECT_EQ(pair.fabric.traffic(0, 0).route.is_global, global);
  }
}

// The P_Key that each end connects with, or nothing.
std::vector<int> partitions(const std::vector<uint16_t>& first, const std::vector<uint16_t>& second,
                            const VerbsSettings& settings = {}) {
  auto hosts = hosts_with(infiniband(7), infiniband(8));
  hosts[0].cards[0].partitions = first;
  hosts[1].cards[0].partitions = second;
  LinkPair pair(hosts);
  if (pair.connect(settings, settings))
    return {pair.fabric.traffic(0, 0).partition, pair.fabric.traffic(1, 0).partition};
  EXPECT_THAT(pair.ends[0].error, HasSubstr(text("P_Key 0x", std::hex, second.back())));
  return {};
}

TEST(Choice, FindsAPartitionInWhichThePortsCanTalk) {
  EXPECT_THAT(partitions({0xffff, 0x8005}, {0xffff, 0x8005}), ElementsAre(0xffff, 0xffff));
  EXPECT_THAT(partitions({0x7fff, 0, 0x8005}, {0x7fff, 0x8009, 0, 0x8005}), ElementsAre(0x8005, 0x8005));
  EXPECT_THAT(partitions({0x8001, 0x8002}, {0x8002, 0x8001}), ElementsAre(0x8001, 0x8001));
  EXPECT_THAT(partitions({0x7fff}, {0xffff}), ElementsAre(0x7fff, 0xffff));
  EXPECT_THAT(partitions({0xffff, 0x8005}, {0x0005, 0xffff}, {.partition = 5}), ElementsAre(0x8005, 0x0005));
  EXPECT_THAT(partitions({0x7fff, 0x8001}, {0x7fff, 0x8002}), ElementsAre());
}

TEST(Choice, TurnsPatienceIntoTheCardsTimeout) {
  for (const auto& [settings, exponent] :
       {std::pair(VerbsSettings{}, 18), {{.timeout = 30s}, 20}, {{.timeout = 100ms}, 12}}) {
    LinkPair pair(two_hosts());
    ASSERT_TRUE(pair.connect(settings));
    EXPECT_EQ(pair.fabric.traffic(0, 0).timeout, exponent);
  }
}

TEST(Choice, TriesAgainWhileTheNextHopIsSlowToAnswer) {
  for (const int side : {0, 1}) {
    auto hosts = two_hosts();
    hosts[side].cards[0].slow_neighbours = 2;
    EXPECT_TRUE(LinkPair(hosts).connect());
    hosts[side].cards[0].slow_neighbours = 1000;
    LinkPair pair(hosts);
    ASSERT_FALSE(pair.connect({.timeout = 100ms}, {.timeout = 100ms}));
    for (const LinkPair::End& end : pair.ends) EXPECT_THAT(end.error, HasSubstr("timed out"));
  }
}

// One thread drives both ends here, so the four can meet only if none holds it up.
TEST(Choice, WaitsForAllNextHopsAtOnceAndHoldsUpNoCall) {
  std::mutex mutex;
  std::condition_variable arrival;
  int waiting = 0;
  const auto meet_the_others = [&] {
    std::unique_lock lock(mutex);
    ++waiting;
    arrival.notify_all();
    EXPECT_TRUE(arrival.wait_for(lock, 5s, [&] { return waiting == 4; }));
  };
  auto hosts = two_hosts(2);
  for (HostSpec& host : hosts)
    for (CardSpec& card : host.cards) card.finding_neighbour = meet_the_others;
  EXPECT_TRUE(LinkPair(hosts).connect());
  EXPECT_EQ(waiting, 4);
}

TEST(Choice, TakesTheSmallerMtu) {
  auto hosts = two_hosts();
  hosts[1].cards[0].mtu = IBV_MTU_1024;
  LinkPair pair(hosts);
  ASSERT_TRUE(pair.connect());
  EXPECT_EQ(pair.fabric.traffic(0, 0).mtu, IBV_MTU_1024);
}

TEST(Choice, FollowsTheSettings) {
  LinkPair pair(two_hosts(3));
  const VerbsSettings settings{
      .devices = "card2:1", .gid_index = 1, .mtu = 512, .traffic_class = 106, .service_level = 3};
  ASSERT_TRUE(pair.connect(settings, settings));
  EXPECT_THAT(cards_used(pair, 0, 3), ElementsAre(false, false, true));
  const strict::Traffic traffic = pair.fabric.traffic(0, 2);
  EXPECT_EQ(traffic.route.grh.sgid_index, 1);
  EXPECT_EQ(traffic.mtu, IBV_MTU_512);
  EXPECT_EQ(traffic.route.grh.traffic_class, 106);
  EXPECT_EQ(traffic.route.sl, 3);
}

TEST(Choice, StripesOverTwoEqualCardsOrAllThatAreNamed) {
  for (const auto& [names, third] : {std::pair("", false), {"card0, card1,card2", true}}) {
    LinkPair pair(two_hosts(3));
    ASSERT_TRUE(pair.connect({.devices = names}, {.devices = names}));
    EXPECT_THAT(cards_used(pair, 1, 3), ElementsAre(true, true, third));
  }
}

TEST(Choice, SkipsPortsThatAreSlowOrDown) {
  auto hosts = two_hosts(3);
  hosts[0].cards[0].speed = 1;
  hosts[1].cards[1].state = IBV_PORT_DOWN;
  LinkPair pair(hosts);
  ASSERT_TRUE(pair.connect());
  EXPECT_THAT(cards_used(pair, 0, 3), ElementsAre(false, false, true));
}

TEST(Choice, LeavesOutARailThatDoesNotCarryAndSaysWhy) {
  auto hosts = two_hosts(2);
  hosts[1].cards[0].network = 9;
  LinkPair pair(hosts);
  ASSERT_TRUE(pair.connect());
  EXPECT_THAT(pair.link(0).path().shortfall, HasSubstr("card0:1"));
  EXPECT_THAT(cards_used(pair, 0, 2), ElementsAre(false, true));
}

TEST(Choice, PicksTheCardNearestToTheThread) {
  const auto root = std::filesystem::path(testing::TempDir()) / text("tutti-cards-", getpid());
  HostSpec host = strict::roce_host(0, 3);
  const std::array kProcessors{"0-3", "8-11", "12-15"};
  for (int card = 0; card < 3; ++card) {
    host.cards[card].folder = root / host.cards[card].name;
    std::filesystem::create_directories(host.cards[card].folder + "/device");
    std::ofstream(host.cards[card].folder + "/device/local_cpulist") << kProcessors[card] << "\n";
  }
  const strict::Fabric fabric(strict::kProfiles[0], 1, {host});
  const Machine machine("package:2 numa:2 core:4 pu:1");
  const auto first = [&](const char* thread, int rank) {
    return survey_ports(verbs::DeviceList(), {}, rank, machine, Processors(thread)).usable.at(0).name();
  };
  EXPECT_EQ(first("13", 0), "card2:1");
  EXPECT_EQ(first("9", 0), "card1:1");
  EXPECT_EQ(first("5", 1), "card0:1");  // none on its NUMA node, and one in its package
  EXPECT_EQ(first("8-15", 0), "card1:1");
  EXPECT_EQ(first("8-15", 1), "card2:1");
  std::filesystem::remove_all(root);
}

TEST(Refusal, AnUnreachablePeerGivesBothEndsChoicesAndWhatToTry) {
  auto apart = two_hosts(), narrow = two_hosts();
  apart[1].cards[0].network = 1;
  narrow[1].cards[0].switch_mtu = 1024;  // in one direction only
  for (const auto& hosts : {apart, narrow}) {
    LinkPair pair(hosts);
    ASSERT_FALSE(pair.connect());
    for (const LinkPair::End& end : pair.ends)
      EXPECT_THAT(end.error,
                  AllOf(HasSubstr("card0:1 GID 3 (RoCE v2, 10.0.0.1)"), HasSubstr("GID 5 (RoCE v2, 10.0.0.2)"),
                        HasSubstr("MTU 4096"), HasSubstr("smaller TUTTI_VERBS_MTU")));
  }
  EXPECT_TRUE(LinkPair(narrow).connect({.mtu = 1024}));
}

TEST(Refusal, NothingInCommonListsBothEndsPorts) {
  LinkPair pair(hosts_with({.gids = {{0, {"10.0.0.1"}}}}, {.gids = {{4, {"2001:db8::2"}}}}));
  ASSERT_FALSE(pair.connect());
  for (const LinkPair::End& end : pair.ends)
    EXPECT_THAT(end.error, AllOf(HasSubstr("10.0.0.1"), HasSubstr("2001:db8::2"), HasSubstr("TUTTI_TRANSPORT=tcp")));
}

TEST(Refusal, EndsMustConnectTheSameWay) {
  LinkPair pair(two_hosts());
  ASSERT_FALSE(pair.connect({.connection_manager = true}));
  EXPECT_THAT(pair.ends[1].error, HasSubstr("TUTTI_VERBS_CONNECT"));
}

TEST(Refusal, AFailureAtAnyStepOfSetUpReachesBothEndsAndLeaksNothing) {
  int failures = 0;
  for (uint64_t skipped = 2;; ++skipped) {  // the first two open the cards for the survey
    LinkPair pair(two_hosts());
    pair.fabric.inject_setup_failure(skipped);
    const bool connected = pair.connect();
    if (pair.fabric.injection_pending()) break;
    if (connected) continue;  // a queue pair is asked for again, with less inline data
    ++failures;
    for (const LinkPair::End& end : pair.ends) EXPECT_THAT(end.error, HasSubstr("Input/output error")) << skipped;
  }
  EXPECT_GE(failures, 16);
}

TEST(Refusal, TheProbeSaysWhyEachPortIsUnusable) {
  const auto expect = [](const HostSpec& host, const VerbsSettings& settings, const char* words) {
    const strict::Fabric fabric(strict::kProfiles[0], 1, {host});
    EXPECT_THAT([&] { probe_verbs(settings, 2); }, ThrowsMessage<Error>(HasSubstr(words)));
    EXPECT_THAT(verbs_report(settings), HasSubstr(words));
  };
  const HostSpec good = strict::roce_host(0, 2);
  expect({}, {}, "no RDMA device");
  expect({{{.state = IBV_PORT_DOWN}}}, {}, "card0:1 is down");
  expect({{{.lid = 1, .state = IBV_PORT_INIT}}}, {}, "no subnet manager");
  expect({{{.transport = IBV_TRANSPORT_IWARP}}}, {}, "neither InfiniBand nor RoCE");
  expect({{{}}}, {}, "give its network interface an IP address");
  expect(good, {.devices = "mlx5_0"}, "names mlx5_0, but this host's ports are card0:1, card1:1");
  expect({{infiniband(7)}}, {.partition = 5}, "is not in partition 0x5, and has P_Key 0xffff");
  expect(good, {.devices = "card0:2"}, "names card0:2");
  expect(good, {.gid_index = 7}, "has no GID 7 but GID 0 (RoCE v1, fe80::1:1)");
}

TEST(Report, NamesTheChoiceAndTheLimit) {
  const strict::Fabric fabric(strict::kProfiles[0], 1, two_hosts(1, 8 << 20));
  EXPECT_THAT(verbs_report({}), AllOf(HasSubstr("card0:1: active, Ethernet, 100 Gb/s, MTU 4096"),
                                      HasSubstr("this host: card0:1, GID 3 (RoCE v2, 10.0.0.1)"), HasSubstr("8 MiB")));
}

}  // namespace
}  // namespace tutti::core
