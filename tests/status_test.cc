// Who is blamed for which waits, and what tutti-status makes of that.
#include <gmock/gmock.h>

#include "lib/api/guard.h"
#include "tests/support/world.h"
#include "tools/status/summary.h"

using namespace tutti::core;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Kind = Diagnosis::Kind;

namespace {

// At first, every rank has been computing for 10 s.
struct Scene : JobStatus {
  explicit Scene(int size) : JobStatus{"app"} {
    for (int rank = 0; rank < size; ++rank) {
      processes.push_back({text("node", rank / 16), 1000 + rank});
      ranks.push_back({.rank = rank, .state = RankState::computing, .milliseconds = 10000});
    }
  }

  RankRecord& waits(int rank, const std::string& call, std::vector<Awaited> awaited) {
    return ranks[rank] = {.rank = rank,
                          .state = RankState::waiting,
                          .milliseconds = 9000,
                          .call = call,
                          .awaited = std::move(awaited),
                          .blocked = true};
  }
  RankRecord& receives(int rank, int from) { return waits(rank, "MPI_Recv", {{from, 0, Awaited::receive}}); }
  // In a ring, with a tag that its neighbours do not use.
  RankRecord& exchanges(int rank) {
    return waits(rank, "MPI_Waitall",
                 {{(rank + 1) % size(), rank, Awaited::send}, {(rank + size() - 1) % size(), rank, Awaited::receive}});
  }
};

auto verdict(const Scene& scene) {
  const Diagnosis found = diagnose(scene);
  return std::pair(found.kind, found.culprits);
}
auto is(Kind kind, std::vector<int> culprits = {}) { return std::pair(kind, std::move(culprits)); }

TEST(Diagnosis, BlamesTheEndOfAChain) {
  Scene scene(5);
  EXPECT_EQ(verdict(scene), is(Kind::healthy));
  scene.receives(0, 1).milliseconds = 900;
  EXPECT_EQ(verdict(scene), is(Kind::healthy));
  scene.receives(0, 1);
  scene.receives(1, 3).milliseconds = 800;
  EXPECT_EQ(diagnose(scene).sentence(),
            "MPI_Recv has made no progress for 800 ms: rank 3 (node0, pid 1003) has been computing for 10 s");
  EXPECT_THAT(diagnose(scene).waiting, ElementsAre(0, 1));
  scene.receives(2, 4);
  EXPECT_EQ(verdict(scene), is(Kind::held_up, {3, 4}));
}

TEST(Diagnosis, BlamesNobodyWhereAWaitCannotBeFollowed) {
  Scene scene(8);
  for (const int rank : {0, 1, 2, 4, 5, 6, 7}) scene.exchanges(rank);
  EXPECT_EQ(verdict(scene), is(Kind::held_up, {3}));
  scene.ranks[3].state = RankState::polling;
  EXPECT_EQ(verdict(scene), is(Kind::unknown));
  scene.waits(3, "MPI_Win_fence", {});
  EXPECT_THAT(diagnose(scene).cause, HasSubstr("cannot be followed, as MPI_Win_fence does not show"));
  scene.ranks[3] = {.rank = 3, .state = RankState::computing};
  scene.ranks[6] = {.rank = 6, .state = RankState::computing};
  EXPECT_EQ(verdict(scene), is(Kind::unknown));
  EXPECT_THAT(diagnose(scene).cause, HasSubstr("which of ranks 3, 6"));
  scene.ranks[6].state = RankState::stopped;
  EXPECT_EQ(verdict(scene), is(Kind::held_up, {6}));

  Scene threads(2);
  threads.receives(0, 1).other_threads = true;
  EXPECT_EQ(verdict(threads), is(Kind::unknown));
}

TEST(Diagnosis, CallsACycleADeadlockOnlyIfNothingCanMove) {
  Scene scene(4);
  scene.receives(0, 1), scene.receives(1, 2), scene.receives(2, 3), scene.receives(3, 2);
  EXPECT_EQ(verdict(scene), is(Kind::deadlock, {2, 3}));
  EXPECT_THAT(diagnose(scene).cause, HasSubstr("deadlock: rank 2 (node0, pid 1002) waits in MPI_Recv for rank 3; "));
  scene.ranks[3].blocked = false;
  EXPECT_EQ(verdict(scene), is(Kind::unknown));
  scene.waits(3, "MPI_Send", {{2, 1, Awaited::send}});
  EXPECT_EQ(verdict(scene), is(Kind::deadlock, {2, 3}));
  scene.waits(3, "MPI_Send", {{2, 0, Awaited::send}});
  EXPECT_EQ(verdict(scene), is(Kind::unknown));
  for (const int rank : {2, 3}) scene.waits(rank, "barrier #1", {{5 - rank, 0, Awaited::collective}}).collective = 7;
  EXPECT_EQ(verdict(scene), is(Kind::unknown));
}

TEST(Diagnosis, SaysWhenTheRankThatItBlamesMayHaveDoneItsPart) {
  Scene scene(3);
  scene.waits(0, "MPI_Waitall", {{1, 0, Awaited::receive}, {2, 0, Awaited::receive}});
  scene.receives(1, 0);
  EXPECT_THAT(diagnose(scene).cause, HasSubstr("if it has already done its part"));
  scene.ranks[2].state = RankState::exited;
  EXPECT_EQ(verdict(scene), is(Kind::unknown));
  scene.receives(1, 2);
  EXPECT_EQ(verdict(scene), is(Kind::held_up, {2}));
}

TEST(Diagnosis, AHostThatIsCutOffBlamesNobody) {
  Scene scene(3);
  scene.receives(0, 1);
  scene.ranks[1].state = RankState::unreachable;
  EXPECT_EQ(verdict(scene), is(Kind::held_up, {1}));
  scene.ranks[2].state = RankState::unreachable;
  EXPECT_EQ(verdict(scene), is(Kind::unknown));
}

TEST(Status, Of1024RanksFitsAScreen) {
  Scene scene(1024);
  for (int rank = 0; rank < scene.size(); ++rank) {
    if (rank != 777) scene.exchanges(rank).communicator = text("row ", rank % 32);
    scene.ranks[rank].network = "tcp on eth0";
  }
  const std::string lines = as_text(tutti::tools::Summary(decode_status(encode_status(scene)), nullptr));
  EXPECT_LE(std::ranges::count(lines, '\n'), 30) << lines;
  EXPECT_THAT(lines, HasSubstr("rank 777 (node48, pid 1777) has been computing"));
  EXPECT_THAT(lines, testing::ContainsRegex("64 hosts\n +node48 "));
}

TEST(Status, ADamagedAnswerIsRefused) {
  Scene scene(2);
  const std::string whole = encode_status(scene);
  for (size_t length = 0; length < whole.size(); ++length) EXPECT_THROW(decode_status(whole.substr(0, length)), Error);
  scene.receives(0, 2);
  EXPECT_THROW(decode_status(encode_status(scene)), Error);
}

TEST(Status, ComesWhileTheRankThatIsAskedHoldsItsLock) {
  support::World world(3);
  auto jobs = tutti::tools::find_local_jobs();
  std::erase_if(jobs, [](const auto& job) { return job.ranks[0].pid != getpid(); });
  ASSERT_EQ(jobs.size(), 1);
  const std::lock_guard lock(unwrap(world.comm(0)).context().lock);
  const JobStatus status = ask(jobs[0]);
  EXPECT_EQ(status.ranks[0].state, RankState::busy);
  EXPECT_LE(status.ranks[2].state, RankState::computing);
  EXPECT_THAT(diagnose(status).culprits, IsEmpty());
}

TEST(Notes, ArriveWithNoCallAndBadOnesAreRefused) {
  support::World world(2);
  std::atomic<int> heard{0};
  const auto add = [](int peer, const void* data, size_t bytes, void* sum) {
    *static_cast<std::atomic<int>*>(sum) += peer + static_cast<int>(bytes) + *static_cast<const char*>(data);
  };
  const std::vector<char> note(TUTTI_LONGEST_NOTE + 1, 7);
  ASSERT_EQ(tutti_on_note(world.comm(0), add, &heard), TUTTI_OK);
  EXPECT_EQ(tutti_send_note(world.comm(1), 0, note.data(), note.size()), TUTTI_ERR_ARGUMENT);
  for (const int peer : {-1, 1, 2}) EXPECT_EQ(tutti_send_note(world.comm(1), peer, note.data(), 1), TUTTI_ERR_ARGUMENT);
  ASSERT_EQ(tutti_send_note(world.comm(1), 0, note.data(), TUTTI_LONGEST_NOTE), TUTTI_OK);
  for (const Time began = Clock::now(); !heard && Clock::now() - began < 30s;) std::this_thread::sleep_for(1ms);
  EXPECT_EQ(heard, 1 + TUTTI_LONGEST_NOTE + 7);
}

}  // namespace
