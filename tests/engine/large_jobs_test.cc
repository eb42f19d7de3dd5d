// What starting and failing cost in a job of thousands of ranks, in bytes and in messages.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <deque>
#include <random>

#include "lib/bootstrap/rendezvous.h"
#include "lib/control/overlay.h"
#include "tests/engine/allocations.h"
#include "tests/support/world.h"

namespace tutti::core {
namespace {

// Rank 0's most bytes during one round. The other ranks are the threads of a child, and slow to read the result.
size_t peak_of_rendezvous(int size) {
  constexpr size_t kShare = 512;
  const Settings settings;
  const Address address(text("tutti-test-", getpid(), "-", size));
  const auto take_part = [&](int rank) {
    RendezvousConfig config{rank, size, {{}, 120s, kForever}, settings};
    config.addresses = {address};
    const std::string all = meet(std::move(config))->allgather(std::string(kShare, static_cast<char>(rank)));
    return all.size() == size * kShare && all[rank * kShare] == static_cast<char>(rank);
  };
  const pid_t child = fork();
  if (child == 0) {
    support::in_threads(size - 1, [&](int index) {
      if (!take_part(index + 1)) _exit(1);
    });
    _exit(0);
  }
  const size_t before = (support::peak_bytes(), support::live_bytes());
  EXPECT_TRUE(take_part(0));
  const size_t peak = support::peak_bytes() - before;
  int status = 1;
  EXPECT_TRUE(waitpid(child, &status, 0) == child && status == 0);
  return peak;
}

TEST(LargeJobs, RankZerosMemoryGrowsWithTheRanksAndNotTheirSquare) {
  for (const int resource : {RLIMIT_NOFILE, RLIMIT_DATA}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  const size_t peak = peak_of_rendezvous(1024);
  std::cout << size_text(peak) << " at most on rank 0\n";
  EXPECT_LE(peak, 1024U * (8 << 10));
}

struct Flood {
  size_t messages = 0, reached = 0;
};

// Among ranks that all have connections to each other, from the first that is not gone.
Flood flood(const std::vector<bool>& gone) {
  const auto size = static_cast<int>(gone.size());
  std::deque<int> hearers{static_cast<int>(std::ranges::find(gone, false) - gone.begin())};
  std::vector<bool> heard(size);
  heard[hearers.front()] = true;
  Flood result;
  for (; !hearers.empty(); hearers.pop_front(), ++result.reached) {
    const Overlay overlay(hearers.front(), size);
    const bool to_all = overlay.frayed([&](int peer) { return gone[peer]; });
    for (int peer = 0; peer < size; ++peer) {
      if (gone[peer] || peer == hearers.front() || !(to_all || overlay.includes(peer))) continue;
      ++result.messages;
      if (!heard[peer]) hearers.push_back(peer);
      heard[peer] = true;
    }
  }
  return result;
}

TEST(LargeJobs, ANoticeTakesTwoMessagesARankForEachDoubling) {
  for (const int size : {1024, 1500}) {
    std::vector<bool> gone(size);
    gone[7] = true;
    const Flood result = flood(gone);
    std::cout << size << " ranks: " << result.messages << " messages\n";
    EXPECT_EQ(result.reached, size - 1U);
    EXPECT_LE(result.messages, 2U * size * std::bit_width(size - 1U));
  }
}

// Whole hosts leave, or ranks at a stride, from a few to nearly all.
TEST(LargeJobs, ANoticeCrossesTheGapsThatRanksHaveLeft) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<bool> gone(33 + random() % 300);
    const size_t run = 1 + random() % 64, stride = 1 + random() % 4, odds = 1 + random() % 9;
    bool leaving = false;
    for (size_t rank = 1; rank < gone.size(); ++rank) {
      if (rank % run == 0) leaving = random() % 10 < odds;
      gone[rank] = leaving || rank % stride != 0;
    }
    EXPECT_EQ(flood(gone).reached, std::ranges::count(gone, false)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tutti::core
