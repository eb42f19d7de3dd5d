// What links cost on the strict device when there are many: pinned memory, polls, and the budget that they share.
#include <deque>

#include "lib/transport/verbs/budget.h"
#include "tests/verbs/link_pair.h"
#include "tests/verbs/strict_job.h"

namespace tutti::core {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr size_t kPayload = 64 << 10;

// Host 0 is one rank of a large job, and host 1 plays all its peers.
struct Star : LinkPair {
  Star(const std::vector<strict::HostSpec>& hosts, const strict::Profile& profile, int peers)
      : LinkPair(hosts, profile), links(peers) {
    ranks = peers + 1;
    fabric.set_prompt(true);
    for (int peer = 0; peer < peers; ++peer) relink(peer);
  }

  void relink(int peer) {
    links[peer] = {};
    rank = peer;
    EXPECT_TRUE(connect()) << ends[0].error;
    links[peer] = {std::move(ends[0].link), std::move(ends[1].link)};
  }

  // One message, which must arrive whole.
  void pass(int peer, int from, uint32_t bytes) {
    Link &sender = *links[peer][from], &receiver = *links[peer][1 - from];
    const std::vector payload(bytes, static_cast<std::byte>(peer + from));
    Arrival arrival{};
    for (int turn = 0, sent = 0; strict::Fabric::enter(1 - from), !receiver.receive(arrival); ++turn) {
      ASSERT_LT(turn, 10) << "peer " << peer << ": " << sender.fault() << receiver.fault();
      strict::Fabric::enter(from);
      if (std::byte* room = sent ? nullptr : sender.reserve(bytes, nullptr)) {
        sender.send_from({.bytes = bytes}, room, payload.data(), nullptr);
        sent = 1;
      }
      sender.flush();
    }
    EXPECT_TRUE(std::ranges::equal(std::span(arrival.payload, arrival.header->bytes), payload)) << "peer " << peer;
    receiver.release(arrival.token);
  }

  void alltoall(uint32_t bytes) {
    for (int peer = 0; peer < std::ssize(links); ++peer)
      for (const int from : {0, 1}) pass(peer, from, bytes);
  }

  std::vector<int> news() {
    ends[0].transport->poll();
    std::vector<int> peers;
    for (int peer = 0; (peer = ends[0].transport->next_news()) >= 0;) peers.push_back(peer);
    return peers;
  }

  std::vector<std::array<std::unique_ptr<Link>, 2>> links;
};

class Scale : public testing::TestWithParam<strict::Profile> {};
INSTANTIATE_TEST_SUITE_P(, Scale, testing::ValuesIn(strict::kProfiles),
                         [](const auto& info) { return info.param.name; });

// Across a router, which on most cards makes it two queue pairs a peer.
TEST_P(Scale, OnlyBusyPeersPinMuchOrCostAPoll) {
  constexpr int kPeers = 1024;
  Star star(routed_hosts(), GetParam(), kPeers);
  star.alltoall(256);
  const uint64_t idle = star.fabric.pinned(0);
  std::cout << GetParam().name << ": " << idle / 1024.0 / kPeers << " KiB pinned a peer\n";
  EXPECT_LE(idle, kPeers * (32U << 10));

  star.news();
  const uint64_t polls = star.fabric.traffic(0, 0).polls;
  EXPECT_THAT(star.news(), IsEmpty());
  EXPECT_EQ(star.fabric.traffic(0, 0).polls - polls, 1U);
  star.pass(700, 1, kPayload);
  EXPECT_THAT(star.news(), ElementsAre(700));
  EXPECT_EQ(star.fabric.pinned(0) - idle, (2 * kFullRing * record_bytes(kPayload) + 4095) / 4096 * 4096);
}

TEST_P(Scale, LinksComeAndGoBesideOthers) {
  Star star(two_hosts(), GetParam(), 3);
  star.alltoall(kPayload);
  const uint64_t pinned = star.fabric.pinned(0);
  for (int round = 0; round < 200; ++round) {
    // Its notices are still in the completion queue when it ends.
    for (int unread = 0; unread < 5; ++unread) send_small(*star.links[round % 3][1], unread);
    star.relink(round % 3);
    star.alltoall(round % 50 == 49 ? kPayload : 8);
  }
  EXPECT_EQ(star.fabric.pinned(0), pinned);
  for (const auto& ends : star.links)
    for (uint32_t unread = 0; unread < kImmediates - kImmediates / 4; ++unread) send_small(*ends[1], unread);
}

TEST_P(Scale, ABrokenCompletionQueueIsReplaced) {
  Star star(two_hosts(), GetParam(), 3);
  star.news();
  star.fabric.inject(strict::Fault::broken_queue, 0);
  send_small(*star.links[1][0], 0);
  EXPECT_THAT(star.news(), testing::UnorderedElementsAre(0, 1, 2));
  for (int peer = 0; peer < 3; ++peer) {
    star.links[peer][0]->flush();
    EXPECT_THAT(star.links[peer][0]->fault(), HasSubstr("completion queue broke"));
    star.relink(peer);
  }
  star.alltoall(kPayload);
}

TEST_P(Scale, ACardWithSmallQueuesGetsSeveral) {
  auto hosts = two_hosts();
  hosts[0].cards[0].most_completions = 1000;
  Star(hosts, GetParam(), 20).alltoall(kPayload);
}

TEST_P(Scale, EveryLinkCanGrowWithinTheLimit) {
  constexpr int kPeers = 15;
  ASSERT_EQ(affordable_payload({8 << 20}, kPeers + 1), kPayload);
  Star(two_hosts(2, 8 << 20), GetParam(), kPeers).alltoall(kPayload);
}

TEST(Budget, ShortensPayloadsAndThenRefusesWithTheLimitAndRemedy) {
  EXPECT_EQ(affordable_payload({}, 4096), 64U << 10);
  EXPECT_EQ(affordable_payload({8 << 20}, 2), 64U << 10);
  EXPECT_EQ(affordable_payload({8 << 20}, 64), 8U << 10);
  EXPECT_EQ(affordable_payload({8 << 20}, 1000), 4U << 10);
  EXPECT_THAT([] { affordable_payload({64 << 10}, 2); },
              ThrowsMessage<Error>(AllOf(HasSubstr("limit is 64 KiB"), HasSubstr("ulimit -l"))));
}

// The first job of each case grows all its links before the others have any.
TEST(Budget, LinksToEveryRankOfEveryJobFit) {
  const auto total = [](const LockedMemory& locked, const std::vector<int>& sizes) {
    std::deque<PinBudget> jobs;
    for (const int ranks : sizes) jobs.emplace_back(locked, ranks, affordable_payload(locked, ranks));
    std::deque<PinBudget::Charge> charges;
    int64_t pinned = 0;
    for (const PinBudget& job : jobs) {
      for (int peer = 1; peer < job.ranks(); ++peer) {
        pinned += job.new_link(1, 1).pinned;
        charges.emplace_back(job, job.new_link(1, 1));
        const PinBudget::Sums growth = job.growth(1, job.affordable_ring(locked, 1));
        pinned += growth.pinned;
        charges.emplace_back(job, growth);
      }
    }
    return pinned;
  };
  for (const auto& sizes : std::vector<std::vector<int>>{{2}, {9}, {64}, {100}, {16, 16}, {8, 8, 8, 8}, {2, 64}})
    EXPECT_LE(total({8 << 20}, sizes), 8 << 20) << testing::PrintToString(sizes);
  EXPECT_LE(total({}, {1000}), 512 << 20);
}

// The kernel pins whole pages, and several links open at once.
TEST(Budget, NoLimitLetsBuffersOrEarlierLinksTakeALinksRoom) {
  using namespace support;
  constexpr int kRanks = 6;
  for (uint64_t limit = 400 << 10; limit < 800 << 10; limit += 20 << 10) {
    StrictJob job(strict::kProfiles[0],
                  {.ranks = kRanks, .cards = 2, .locked_limit = limit, .settings = "TUTTI_LOG=error"});
    job.fabric.set_prompt(true);
    job.in_threads([&](tutti_comm* comm, int /*rank*/) {
      std::deque<Trial> held;
      for (int call = 0; call < 8; ++call)
        ASSERT_EQ(
            held.emplace_back(comm, Case{.call = Call::broadcast, .count = 4200, .memory = Memory::registered}).run(),
            "")
            << limit;
      ASSERT_EQ(Trial(comm, {.call = Call::alltoall, .count = 1 << 12, .memory = Memory::plain}).run(), "") << limit;
    });
  }
}

// The buffers would fit beside the first job's links, and leave the second's no room.
TEST(Budget, OneJobsBuffersLeaveRoomForAnothersLinks) {
  using namespace support;
  constexpr int kRanks = 8;
  StrictJob job(strict::kProfiles[0], {.ranks = kRanks, .locked_limit = 8 << 20});
  World second(kRanks, "TUTTI_TRANSPORT=verbs;TUTTI_LOG=error",
               [](int rank, auto&, auto&) { strict::Fabric::enter(rank); });
  job.fabric.set_prompt(true);
  std::array<std::deque<Trial>, kRanks> held;
  job.in_threads([&](tutti_comm* comm, int rank) {
    for (int call = 0; call < 24; ++call)
      EXPECT_EQ(held.at(rank).emplace_back(comm, Case{.count = 1 << 15, .memory = Memory::registered}).run(), "");
  });
  for (World* world : {job.world.get(), &second}) {
    world->run([](tutti_comm* comm, int rank) {
      strict::Fabric::enter(rank);
      EXPECT_EQ(Trial(comm, {.call = Call::alltoall, .count = 1 << 15, .memory = Memory::plain}).run(), "");
    });
  }
}

}  // namespace
}  // namespace tutti::core
