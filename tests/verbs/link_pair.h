// Both ends of one verbs link, on hosts 0 and 1 of the strict device, driven by one thread.
#pragma once

#include <gmock/gmock.h>
#include <sys/socket.h>

#include "lib/transport/verbs/transport.h"
#include "tests/verbs/strict/fabric.h"

namespace tutti::core {

struct LinkPair {
  struct End {
    Counters counters;
    std::unique_ptr<Transport> transport;
    std::unique_ptr<Link> link;
    std::string error;  // of the handshake
  };

  LinkPair(const std::vector<strict::HostSpec>& hosts, const strict::Profile& profile = strict::kProfiles[0],
           uint64_t seed = 1)
      : fabric(profile, seed, hosts) {}

  ~LinkPair() {
    for (End& end : ends) {
      end.link.reset();
      end.transport.reset();
    }
    EXPECT_THAT(fabric.violations(), testing::IsEmpty());
    EXPECT_EQ(fabric.open_objects(), 0U);
  }

  Link& link(int side) {
    strict::Fabric::enter(side);
    return *ends[side].link;
  }

  // False if either end threw.
  bool connect(const VerbsSettings& first = {}, const VerbsSettings& second = {}, size_t max_payload = 64 << 10) {
    std::array<int, 2> sockets{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets.data()), 0);
    for (const int side : {0, 1}) {
      strict::Fabric::enter(side);
      End& end = ends[side];
      end.transport = make_verbs_transport(side ? second : first, 2, {log_level, side}, end.counters);
      end.link = end.transport->open(
          {Descriptor([&] { return sockets[side]; }), side == 0, max_payload, text("rank ", 1 - side)});
    }
    std::array<bool, 2> done{};
    for (int turn = 0; turn < 100000 && !(done[0] && done[1]); ++turn) {
      const int side = turn % 2;
      try {
        done[side] = done[side] || link(side).establish();
      } catch (const Error& error) {
        ends[side].error = error.what();
        ends[side].link.reset();
        done[side] = true;
      }
    }
    EXPECT_TRUE(done[0] && done[1]) << "the handshake stalled";
    return ends[0].error.empty() && ends[1].error.empty();
  }

  strict::Fabric fabric;
  std::array<End, 2> ends;
  Level log_level = Level::error;
};

inline std::vector<strict::HostSpec> two_hosts(int cards = 1, std::optional<uint64_t> locked_limit = {}) {
  std::vector hosts{strict::roce_host(0, cards), strict::roce_host(1, cards)};
  for (strict::HostSpec& host : hosts) host.locked_limit = locked_limit;
  return hosts;
}

// How many seeds a test tries: `quick`, unless STRICT_SEEDS says otherwise.
inline uint64_t seed_count(uint64_t quick) {
  const char* given = std::getenv("STRICT_SEEDS");
  return given ? std::stoull(given) : quick;
}

}  // namespace tutti::core
