// The handshake that admits a connection, the choice of networks, and stripes over them.
#include "lib/net/channel.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <thread>

#include "lib/net/networks.h"
#include "lib/transport/tcp/stripes.h"

using namespace tutti::core;

namespace {

// The bytes come while the channel is being pumped, and so between any two of its reads.
TEST(Channel, AStrangerIsToldNothingWheneverItsBytesArrive) {
  for (int round = 0; round < 100; ++round) {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    const Descriptor stranger([&] { return ends[1]; });
    Channel channel(Descriptor([&] { return ends[0]; }), Key{}, {}, false, 0);
    const std::string noise(100, 'x');
    const std::jthread sender([&] { send(stranger.get(), noise.data(), noise.size(), 0); });
    while (!channel.closed() && !channel.greeted()) channel.pump();
    char answer = 0;
    ASSERT_EQ(recv(stranger.get(), &answer, 1, 0), -1) << "in round " << round;
    ASSERT_EQ(channel.error(), EPROTO);
  }
}

// As when memory ran out while it was being handed on.
TEST(Channel, OneThatHasBeenMovedFromSendsNothing) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
  Channel caller(Descriptor([&] { return ends[0]; }), Key{}, {Purpose::control, 0, 2}, true, 100);
  Channel called(Descriptor([&] { return ends[1]; }), Key{}, {Purpose::control, 1, 2}, false, 100);
  for (int turn = 0; turn < 4; ++turn) caller.pump(), called.pump();
  ASSERT_TRUE(caller.open());
  Channel taker = std::move(caller);
  caller.send("lost");  // NOLINT(bugprone-use-after-move)
  taker.send("first");
  EXPECT_EQ(called.receive(), "first");
}

Interface interface(std::string_view name, uint8_t subnet, uint8_t host, uint32_t megabits = 0) {
  Interface result{.address = {AF_INET, 0, 0, {10, 0, subnet, host}}, .prefix = 24, .megabits = megabits};
  name.copy(result.name.data(), name.size());
  return result;
}

TEST(Networks, AreSharedBySubnetOrByName) {
  const std::vector<std::vector<Interface>> machines{
      {interface("eth0", 0, 1), interface("docker0", 1, 1), interface("ib0", 2, 1), interface("routed", 3, 1),
       interface("private", 4, 1), interface("ib0", 6, 1)},
      {interface("eth0", 0, 2), interface("routed", 5, 1), interface("docker0", 1, 1), interface("ibp3", 2, 2),
       interface("ibp3", 6, 2), Interface{}}};
  std::string found;
  for (const SharedNetwork& network : shared_networks(machines, 8))
    found += std::string(network[0].name.data()) + "-" + network[1].name.data() + " ";
  EXPECT_EQ(found, "eth0-eth0 ib0-ibp3 routed-routed ");
}

TEST(Networks, TheFastestAndItsEqualsAreChosen) {
  const auto chosen = [](const std::vector<double>& rates, const std::vector<uint32_t>& reported) {
    std::vector<SharedNetwork> networks(reported.size());
    for (size_t at = 0; at < reported.size(); ++at) networks[at] = {interface("eth", 0, 1, reported[at])};
    return fastest_networks(networks, rates, 2);
  };
  using Chosen = std::vector<size_t>;
  EXPECT_EQ(chosen({1, 10, 6}, {10000, 1000, 1000}), Chosen{1});
  EXPECT_EQ(chosen({1, 10, 9, 9}, {0, 0, 1000, 1000}), (Chosen{1, 2}));
  EXPECT_EQ(chosen({10, 9}, {25000, 100000}), Chosen{1});
  EXPECT_EQ(chosen({0, 0}, {1000, 10000}), Chosen{0});
  for (const double usual : {40e6, 1e9, 25e9, 100e9})
    for (const double seen : {0.85, 1.1}) EXPECT_EQ(round_rate(usual * seen), usual);
}

TEST(Stripes, KnowTheFirstByteThatARailLacks) {
  for (const size_t rails : {1, 2, 3}) {
    const Stripes stripes{rails};
    std::vector<std::vector<uint64_t>> carried(rails);
    for (uint64_t written = 1; written < 8 * Stripes::kBytes; ++written) {
      carried[stripes.at(written - 1).rail].push_back(written - 1);
      if (written % 4096 > 1) continue;
      for (size_t rail = 0; rail < rails; ++rail) {
        const std::vector<uint64_t>& own = carried[rail];
        ASSERT_EQ(stripes.first_lacking(rail, written, 0), written);
        for (size_t lacking = 1; lacking <= own.size(); lacking += 4095)
          ASSERT_EQ(stripes.first_lacking(rail, written, lacking), own[own.size() - lacking]);
      }
    }
  }
}

}  // namespace
