// The handshake that admits a connection.
#include "lib/net/channel.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <thread>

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

}  // namespace
