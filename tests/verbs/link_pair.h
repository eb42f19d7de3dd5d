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
      if (!end.transport)
        end.transport = make_verbs_transport(side ? second : first, promise_links(ranks, max_payload),
                                             {log_level, side}, end.counters);
      end.link = end.transport->open(
          {Descriptor([&] { return sockets[side]; }), side == 0, max_payload, text("rank ", 1 - side), rank});
    }
    std::array<bool, 2> done{};
    const Time deadline = Clock::now() + 30s;
    for (int turn = 0; Clock::now() < deadline && !(done[0] && done[1]); ++turn) {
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
  int ranks = 2, rank = 1;  // of the job, and what each end calls the other
};

inline std::vector<strict::HostSpec> two_hosts(int cards = 1, std::optional<uint64_t> locked_limit = {}) {
  std::vector hosts{strict::roce_host(0, cards), strict::roce_host(1, cards)};
  for (strict::HostSpec& host : hosts) host.locked_limit = locked_limit;
  return hosts;
}

inline std::vector<strict::HostSpec> routed_hosts() {
  return {{{{.gids = {{1, {"10.1.0.1"}}}}}}, {{{.gids = {{1, {"10.2.0.1"}}}}}}};
}

inline void send_small(Link& link, uint32_t sequence) {
  ASSERT_NE(link.reserve(8, nullptr), nullptr);
  link.send({.sequence = sequence, .bytes = 8});
}

// How many seeds a test tries: `quick`, unless STRICT_SEEDS says otherwise.
inline uint64_t seed_count(uint64_t quick) {
  const char* given = std::getenv("STRICT_SEEDS");
  return given ? std::stoull(given) : quick;
}

}  // namespace tutti::core
