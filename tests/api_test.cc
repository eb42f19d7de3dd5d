// The C interface apart from the results of collectives: refusals, options, requests, memory and statistics.
#include <gmock/gmock.h>

#include <atomic>
#include <cfenv>
#include <future>
#include <latch>
#include <numeric>
#include <optional>
#include <thread>

#include "tests/support/trial.h"
#include "tests/support/world.h"

using namespace support;
using namespace std::chrono_literals;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

void refused(tutti_status status, const char* because) {
  EXPECT_EQ(status, TUTTI_ERR_ARGUMENT) << because;
  EXPECT_THAT(tutti_last_error(), HasSubstr(because));
}

// The second round comes after a good call of each kind, whose plan is then cached.
TEST(Arguments, BadOnesAreRefusedAndTouchNothing) {
  World(2).run([](tutti_comm* comm, int rank) {
    for (int round = 0; round < 2; ++round) {
      std::vector<float> all(16, 7);
      float *in = all.data(), *out = in + 8;
      const std::array<size_t, 2> counts{2, 2}, same_place{0, 1}, far{0, SIZE_MAX};
      refused(tutti_allreduce(nullptr, in, out, 4, TUTTI_FLOAT32, TUTTI_SUM), "the communicator is NULL");
      refused(tutti_allreduce(comm, nullptr, out, 4, TUTTI_FLOAT32, TUTTI_SUM), "the input buffer is NULL");
      refused(tutti_allreduce(comm, in, nullptr, 4, TUTTI_FLOAT32, TUTTI_SUM), "the output buffer is NULL");
      refused(tutti_allreduce(comm, in, in + 3, 4, TUTTI_FLOAT32, TUTTI_SUM), "overlap");
      refused(tutti_allreduce(comm, in + 1, in, 4, TUTTI_FLOAT32, TUTTI_SUM), "overlap");
      refused(tutti_allreduce(comm, in, out, 4, 19, TUTTI_SUM), "19 is not a type");
      refused(tutti_broadcast(comm, in, 4, TUTTI_OPAQUE(0), 0), "is not a type");
      refused(tutti_broadcast(comm, in, size_t{1} << 34, TUTTI_OPAQUE(1 << 29), 0), "too large");
      refused(tutti_scan(comm, in, out, 4, TUTTI_OPAQUE(4), TUTTI_SUM), "sum has no meaning for opaque(4)");
      refused(tutti_scan(comm, in, nullptr, 4, TUTTI_FLOAT32, TUTTI_SUM), "the output buffer is NULL");
      refused(tutti_exscan(comm, in, out, 2, TUTTI_COMPLEX64, TUTTI_MAX), "max has no meaning for complex64");
      refused(tutti_allreduce(comm, in, out, 4, TUTTI_BOOL, TUTTI_MINLOC), "minloc has no meaning for bool");
      refused(tutti_allreduce(comm, in, out, 4, 256 + TUTTI_FLOAT32, TUTTI_SUM), "266 is not a type");
      refused(tutti_allreduce(comm, in, out, 4, TUTTI_FLOAT32, -1), "-1 is not an op");
      refused(tutti_allreduce(comm, in, out, 4, TUTTI_FLOAT32, INT32_MAX), "is not an op");
      refused(tutti_allreduce(comm, in, out, 4, TUTTI_FLOAT32, TUTTI_BXOR), "bxor has no meaning for float32");
      refused(tutti_allreduce(comm, in, out, 4, TUTTI_INT32, TUTTI_AVG), "avg has no meaning for int32");
      refused(tutti_allreduce(comm, in, out, SIZE_MAX / 2, TUTTI_FLOAT32, TUTTI_SUM), "too large");
      refused(tutti_allgather(comm, in, out, size_t{1} << 39, TUTTI_FLOAT32), "too large");
      refused(tutti_allgather(comm, out + 1, out, 4, TUTTI_FLOAT32), "overlap");
      refused(tutti_broadcast(comm, in, 4, TUTTI_FLOAT32, 2), "the root is 2, but the ranks are 0 to 1");
      refused(tutti_broadcast(comm, in, 4, TUTTI_FLOAT32, -1), "the root is -1");
      refused(tutti_broadcast(comm, nullptr, 4, TUTTI_FLOAT32, 0), "buffer is NULL");
      refused(tutti_allgatherv(comm, in, out, nullptr, nullptr, TUTTI_FLOAT32), "counts is NULL");
      refused(tutti_allgatherv(comm, in, out, counts.data(), same_place.data(), TUTTI_FLOAT32), "overlap each other");
      refused(tutti_allgatherv(comm, in, out, counts.data(), far.data(), TUTTI_FLOAT32), "part 1");
      refused(tutti_gatherv(comm, in, 3, out, counts.data(), nullptr, TUTTI_FLOAT32, rank), "sends itself 3");
      refused(tutti_send(comm, in, 4, TUTTI_FLOAT32, rank, 0), "this rank itself");
      refused(tutti_recv(comm, in, 4, TUTTI_FLOAT32, 1 - rank, -5), "the tag is -5");
      refused(tutti_ibarrier(comm, nullptr), "the request is NULL");
      tutti_comm* part = nullptr;
      refused(tutti_split(comm, -2, 0, &part), "the color is -2");
      EXPECT_THAT(all, Each(7));

      EXPECT_EQ(tutti_broadcast(comm, in, 4, TUTTI_FLOAT32, 0), TUTTI_OK);
      EXPECT_EQ(tutti_allgather(comm, in, out, 4, TUTTI_FLOAT32), TUTTI_OK);
      EXPECT_EQ(tutti_allreduce(comm, in, out, 4, TUTTI_FLOAT32, TUTTI_SUM), TUTTI_OK);
      EXPECT_THAT(std::vector(out, out + 5), ElementsAre(14, 14, 14, 14, 7));
    }
    EXPECT_EQ(tutti_allreduce(comm, nullptr, nullptr, 0, TUTTI_INT8, TUTTI_SUM), TUTTI_OK);
  });
}

TEST(Arguments, ACallLikeTheLastMayBeInPlaceOrNot) {
  World(3).run([](tutti_comm* comm, int /*rank*/) {
    for (const Call call : kCalls)
      for (const bool in_place : {false, false, true, true, false})
        ASSERT_EQ(Trial(comm, {.call = call, .count = 5, .root = 1, .in_place = in_place}).run(), "");
  });
}

TEST(Options, MayGrowButMustBeSetUp) {
  struct {
    tutti_options known = TUTTI_OPTIONS_INIT;
    int64_t future = 0;
  } longer;
  longer.known.struct_size = sizeof longer;
  longer.known.size = 1;
  tutti_comm* comm = nullptr;
  ASSERT_EQ(tutti_init(&longer.known, &comm), TUTTI_OK) << tutti_last_error();
  EXPECT_STREQ(tutti_transport(comm, 0), "self");
  tutti_destroy(comm);
  longer.future = 1;
  refused(tutti_init(&longer.known, &comm), "does not have");
  longer.future = 0;
  longer.known.flags = 1 << 20;
  refused(tutti_init(&longer.known, &comm), "a flag that");
  const tutti_options zeros{};
  refused(tutti_init(&zeros, &comm), "TUTTI_OPTIONS_INIT");
  EXPECT_EQ(comm, nullptr);
}

// Rank 0 has gone back to the usual mode, and is not in Tutti, when its progress thread adds.
TEST(Options, ChooseWhetherReductionsRoundAsTheirCallerDid) {
  for (const bool follows : {false, true}) {
    std::latch started(1);
    const auto configure = [&](int /*rank*/, tutti_options& options, std::string& /*settings*/) {
      options.flags = follows ? TUTTI_CALLERS_FLOAT_MODE : 0;
    };
    World(2, "TUTTI_PROGRESS_THREAD=1", configure).run([&](tutti_comm* comm, int rank) {
      const double mine = rank ? 1e-30 : 1;
      double sum = 0;
      std::promise<void> ended;
      tutti_request* request = nullptr;
      if (rank == 1) started.wait();
      std::fesetround(FE_UPWARD);
      ASSERT_EQ(tutti_iallreduce(comm, &mine, &sum, 1, TUTTI_FLOAT64, TUTTI_SUM, &request), TUTTI_OK);
      std::fesetround(FE_TONEAREST);
      if (rank == 0) started.count_down();
      tutti_on_completion(
          request, [](tutti_status, void* promise) { static_cast<std::promise<void>*>(promise)->set_value(); }, &ended);
      ended.get_future().wait();
      tutti_request_free(request);
      EXPECT_EQ(sum > 1, follows);

      for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST, FE_UPWARD}) {
        std::fesetround(mode);
        EXPECT_EQ(tutti_allreduce(comm, &mine, &sum, 1, TUTTI_FLOAT64, TUTTI_SUM), TUTTI_OK);
        EXPECT_EQ(std::fegetround(), mode);
        EXPECT_EQ(sum > 1, follows && mode == FE_UPWARD);
      }
      std::fesetround(FE_TONEAREST);
    });
  }
}

TEST(Memory, MisuseIsRefused) {
  void* data = nullptr;
  EXPECT_EQ(tutti_alloc(SIZE_MAX - 100, &data), TUTTI_ERR_RESOURCE);
  ASSERT_EQ(tutti_alloc(100, &data), TUTTI_OK);
  refused(tutti_free(static_cast<char*>(data) + 1), "not from tutti_alloc");
  tutti_region *whole = nullptr, *part = nullptr;
  ASSERT_EQ(tutti_register(data, 100, &whole), TUTTI_OK);
  ASSERT_EQ(tutti_register(data, 10, &part), TUTTI_OK);
  EXPECT_EQ(tutti_deregister(whole), TUTTI_OK);
  refused(tutti_deregister(whole), "not registered");
  EXPECT_EQ(tutti_deregister(part), TUTTI_OK);
  refused(tutti_register(data, SIZE_MAX, &part), "passes the end");
  EXPECT_EQ(tutti_free(data), TUTTI_OK);
  refused(tutti_free(data), "has been freed");
}

TEST(UserOps, ReduceWithEveryAlgorithmUntilDestroyed) {
  const auto common_divisor = [](const void* in, void* inout, size_t count, tutti_dtype /*dtype*/, void* calls) {
    ++*static_cast<std::atomic<int>*>(calls);
    for (size_t i = 0; i < count; ++i)
      static_cast<int*>(inout)[i] = std::gcd(static_cast<const int*>(in)[i], static_cast<int*>(inout)[i]);
  };
  for (const std::string algorithm : {"one_shot", "two_shot", "circulant", "ring", "tree"}) {
    std::atomic<int> calls{0};
    World(3, "TUTTI_ALGORITHM=allreduce:" + algorithm).run([&](tutti_comm* comm, int rank) {
      tutti_op op = 0;
      ASSERT_EQ(tutti_op_create(common_divisor, &calls, &op), TUTTI_OK);
      std::vector<int> data(50000), expected(data.size());
      std::iota(expected.begin(), expected.end(), 1);
      for (size_t i = 0; i < data.size(); ++i) data[i] = expected[i] * std::array{6, 10, 15}.at(rank);
      ASSERT_EQ(tutti_allreduce(comm, data.data(), data.data(), data.size(), TUTTI_INT32, op), TUTTI_OK);
      EXPECT_TRUE(data == expected) << algorithm;
      ASSERT_EQ(tutti_op_destroy(op), TUTTI_OK);
      refused(tutti_allreduce(comm, data.data(), data.data(), data.size(), TUTTI_INT32, op), "is not an op");
    });
    EXPECT_GT(calls, 0);
  }
}

TEST(UserOps, WhatCannotBeReducedIsRefused) {
  World(2).run([](tutti_comm* comm, int /*rank*/) {
    tutti_op op = make_op(kScaledSum, 0);
    refused(tutti_allreduce(comm, &op, &op, 1, TUTTI_INT32, op), "a scaled sum has no meaning for int32");
    tutti_op_destroy(op);
  });
}

TEST(UserOps, RanksThatDifferInSizeOrKindOfOpAreTold) {
  const auto differ = [](const std::array<Case, 2>& cases, const char* first, const char* second) {
    World(2).run([&](tutti_comm* comm, int rank) {
      EXPECT_THAT(Trial(comm, cases.at(rank)).run(), testing::AllOf(HasSubstr(first), HasSubstr(second)));
      EXPECT_EQ(tutti_barrier(comm), TUTTI_ERR_MISMATCH);
    });
  };
  const Case six{.count = 5, .dtype = TUTTI_OPAQUE(6), .op = kCommuting};
  differ({six, {.count = 6, .dtype = TUTTI_OPAQUE(5), .op = kCommuting}}, "(5 x opaque(6), user",
         "(6 x opaque(5), user");
  differ({six, {.count = 5, .dtype = TUTTI_OPAQUE(6), .op = kOrdered}}, ", user op)", ", ordered user op)");
  differ({Case{.op = kScaledSum}, {}}, ", scaled sum)", ", sum)");
  differ({Case{Call::allgather, 5, TUTTI_OPAQUE(70001)}, {Call::allgather, 5, TUTTI_OPAQUE(70002)}},
         "allgather(5 x opaque(70001))", "allgather(5 x opaque(70002))");
  differ({Case{.call = Call::allgather, .count = 0, .dtype = TUTTI_OPAQUE(6), .varied = true},
          {.call = Call::allgather, .count = 0, .dtype = TUTTI_OPAQUE(5), .varied = true}},
         "allgatherv(opaque(6))", "allgatherv(opaque(5))");
}

// The second broadcast has as many elements as the first has bytes.
TEST(Types, OpaqueOnesTravelInMessages) {
  EXPECT_EQ(tutti_dtype_size(TUTTI_OPAQUE((1 << 30) - 1)), (1 << 30) - 1);
  for (tutti_dtype dtype = 0; tutti_dtype_name(dtype); ++dtype) EXPECT_EQ(tutti_dtype_size(dtype), width_of(dtype));
  World(2).run([](tutti_comm* comm, int rank) {
    std::string words = rank ? "......." : "abcdefg";
    EXPECT_EQ(rank ? tutti_recv(comm, words.data(), 2, TUTTI_OPAQUE(3), 0, 0)
                   : tutti_send(comm, words.data(), 2, TUTTI_OPAQUE(3), 1, 0),
              TUTTI_OK);
    EXPECT_EQ(words, rank ? "abcdef." : "abcdefg");
    for (const size_t count : {2, 6}) EXPECT_EQ(Trial(comm, {Call::broadcast, count, TUTTI_OPAQUE(3)}).run(), "");
  });
}

TEST(Requests, APersistentOneRunsAgainOnNewData) {
  World(3).run([](tutti_comm* comm, int rank) {
    int value = 0, sum = 0;
    tutti_request* request = nullptr;
    ASSERT_EQ(tutti_allreduce_init(comm, &value, &sum, 1, TUTTI_INT32, TUTTI_SUM, &request), TUTTI_OK);
    for (int round = 0; round < 40; ++round) {
      value = round * rank;
      ASSERT_EQ(tutti_start(request), TUTTI_OK);
      for (int done = 0; !done; std::this_thread::yield()) ASSERT_EQ(tutti_test(request, &done), TUTTI_OK);
      EXPECT_EQ(sum, 3 * round);
    }
    EXPECT_EQ(counter(comm, "calls"), 40);
    tutti_request_free(request);
  });
}

TEST(Requests, TheProgressThreadFinishesACallAndCallsBack) {
  for (const std::string transport : {"shm", "tcp"}) {
    World(3, "TUTTI_PROGRESS_THREAD=1;TUTTI_TRANSPORT=" + transport).run([](tutti_comm* comm, int /*rank*/) {
      std::promise<tutti_status> ended;
      Trial trial(comm, {.count = 1 << 19});
      ASSERT_EQ(trial.start(Form::nonblocking), TUTTI_OK);
      const auto fulfil = [](tutti_status status, void* to) { static_cast<decltype(ended)*>(to)->set_value(status); };
      auto future = ended.get_future();
      ASSERT_EQ(tutti_on_completion(trial.request(), fulfil, &ended), TUTTI_OK);
      ASSERT_EQ(future.wait_for(30s), std::future_status::ready);
      EXPECT_EQ(future.get(), TUTTI_OK);
      EXPECT_EQ(trial.verify(), "");
    });
  }
}

TEST(Requests, OneThatIsRunningOutlivesItsCommunicatorWithItsOwnError) {
  World world(2);
  tutti_request* request = nullptr;
  ASSERT_EQ(tutti_ibarrier(world.comm(0), &request), TUTTI_OK);
  refused(tutti_start(request), "still running");
  EXPECT_STREQ(tutti_request_error(request), "");
  tutti_destroy(std::exchange(world.comm(0), nullptr));
  EXPECT_EQ(tutti_wait(request), TUTTI_ERR_ABORTED);
  refused(tutti_start(request), "has been destroyed");
  EXPECT_THAT(tutti_request_error(request), HasSubstr("barrier #1 failed: rank 0"));
  EXPECT_EQ(tutti_request_free(request), TUTTI_OK);
}

// The waiter is in its idle callback, without the lock, while the communicator goes.
TEST(Requests, AThreadThatWaitsWhileAnotherDestroysIsAborted) {
  static std::atomic<bool> waiting, destroyed;
  static thread_local bool is_waiter = false;
  World world(2, "", [](int /*rank*/, tutti_options& options, std::string& /*settings*/) {
    options.idle = [](void* /*context*/) {
      if (is_waiter) waiting = true, waiting.notify_all(), destroyed.wait(false);
      return 0;
    };
  });
  int word = 0;
  tutti_request* request = nullptr;
  ASSERT_EQ(tutti_irecv(world.comm(0), &word, 1, TUTTI_INT32, 1, 0, &request), TUTTI_OK);
  auto status = std::async(std::launch::async, [&] { return is_waiter = true, tutti_wait(request); });
  waiting.wait(false);
  tutti_destroy(std::exchange(world.comm(0), nullptr));
  destroyed = true;
  destroyed.notify_all();
  EXPECT_EQ(status.get(), TUTTI_ERR_ABORTED);
  EXPECT_EQ(tutti_request_free(request), TUTTI_OK);
}

TEST(Requests, OneGoesOnAfterAWaitWithALimitAndProgressAloneEndsIt) {
  World world(2);
  std::array<tutti_request*, 2> requests{};
  std::atomic<int> ended{0};
  int done = 1;
  ASSERT_EQ(tutti_ibarrier(world.comm(0), requests.data()), TUTTI_OK);
  EXPECT_EQ(tutti_wait_for(requests[0], 5, &done), TUTTI_OK);
  EXPECT_FALSE(done);
  refused(tutti_wait_for(requests[0], 5, nullptr), "done is NULL");
  refused(tutti_request_set_stream(requests[0], nullptr), "the request is running");
  refused(tutti_progress(nullptr), "the communicator is NULL");
  ASSERT_EQ(tutti_ibarrier(world.comm(1), &requests[1]), TUTTI_OK);
  const auto count = [](tutti_status /*status*/, void* counter) { ++*static_cast<std::atomic<int>*>(counter); };
  for (tutti_request* request : requests) ASSERT_EQ(tutti_on_completion(request, count, &ended), TUTTI_OK);
  for (int turn = 0; ended < 2; ++turn) ASSERT_EQ(tutti_progress(world.comm(turn % 2)), TUTTI_OK);
  for (tutti_request* request : requests) {
    EXPECT_EQ(tutti_wait_for(request, TUTTI_NO_TIMEOUT, &done), TUTTI_OK);
    EXPECT_TRUE(done);
    EXPECT_EQ(tutti_request_set_stream(request, nullptr), TUTTI_OK);
    tutti_request_free(request);
  }
}

TEST(Requests, OneMayHaveItsOwnDeadlineAndItsErrorHasTheCulprit) {
  World world(2, "TUTTI_TIMEOUT=off");
  tutti_request* request = nullptr;
  ASSERT_EQ(tutti_barrier_init(world.comm(0), &request), TUTTI_OK);
  ASSERT_EQ(tutti_request_set_timeout(request, 50), TUTTI_OK);
  ASSERT_EQ(tutti_start(request), TUTTI_OK);
  EXPECT_EQ(tutti_wait(request), TUTTI_ERR_TIMEOUT);
  EXPECT_EQ(tutti_last_culprit(), 1);
  EXPECT_STREQ(tutti_last_mismatch(), "");
  EXPECT_EQ(tutti_barrier(world.comm(0)), TUTTI_ERR_TIMEOUT);
  EXPECT_EQ(tutti_last_culprit(), 1);
  refused(tutti_request_set_timeout(nullptr, 50), "the request is NULL");
  EXPECT_EQ(tutti_last_culprit(), -1);
  tutti_request_free(request);
}

TEST(Errors, AnIdleReceiveAtDestroyFailsNoOtherRank) {
  World world(2);
  world.run([](tutti_comm* comm, int /*rank*/) { ASSERT_EQ(tutti_barrier(comm), TUTTI_OK); });
  tutti_request* request = nullptr;
  int sent = 7, received = 0;
  ASSERT_EQ(tutti_irecv(world.comm(0), nullptr, 0, TUTTI_INT8, 1, 0, &request), TUTTI_OK);
  ASSERT_EQ(tutti_broadcast(world.comm(0), &sent, 1, TUTTI_INT32, 0), TUTTI_OK);
  EXPECT_EQ(tutti_destroy(std::exchange(world.comm(0), nullptr)), TUTTI_OK);
  EXPECT_EQ(tutti_wait(request), TUTTI_ERR_ABORTED);
  tutti_request_free(request);
  usleep(100'000);  // for news of an abort to come
  EXPECT_EQ(tutti_broadcast(world.comm(1), &received, 1, TUTTI_INT32, 0), TUTTI_OK);
  EXPECT_EQ(received, sent);
}

TEST(Errors, ADeadlineHoldsForARequestThatNobodyWaitsFor) {
  for (const bool in_thread : {false, true}) {
    World world(2, in_thread ? "TUTTI_PROGRESS_THREAD=1" : "");
    tutti_request* request = nullptr;
    std::atomic<int> ended{TUTTI_OK};
    const auto note = [](tutti_status status, void* place) { *static_cast<std::atomic<int>*>(place) = status; };
    ASSERT_EQ(tutti_irecv(world.comm(0), nullptr, 0, TUTTI_INT8, 1, 0, &request), TUTTI_OK);
    ASSERT_EQ(tutti_request_set_timeout(request, 50), TUTTI_OK);
    ASSERT_EQ(tutti_on_completion(request, note, &ended), TUTTI_OK);
    for (int turn = 0; ended == TUTTI_OK && turn < 20000; ++turn, usleep(1000))
      if (!in_thread) tutti_progress(world.comm(0));
    EXPECT_EQ(ended, TUTTI_ERR_TIMEOUT);
    tutti_request_free(request);
  }
}

TEST(Errors, ACallAfterAMismatchNamesTheCollectiveThatDiffered) {
  World(2).run([](tutti_comm* comm, int rank) {
    std::array<float, 2> data{};
    EXPECT_EQ(tutti_allreduce(comm, data.data(), data.data(), 1 + rank, TUTTI_FLOAT32, TUTTI_SUM), TUTTI_ERR_MISMATCH);
    EXPECT_STREQ(tutti_last_mismatch(), "");
    EXPECT_EQ(tutti_barrier(comm), TUTTI_ERR_MISMATCH);
    EXPECT_STREQ(tutti_last_mismatch(), "allreduce");
  });
}

TEST(Options, ASettingIsSpeltInOneWay) {
  std::array<char, 8> text{};
  const auto read = [&](const char* name, const char* value) {
    setenv(name, value, 1);
    const tutti_status status = tutti_setting(name, text.data(), text.size());
    unsetenv(name);
    return std::pair(status, std::string(text.data()));
  };
  EXPECT_THAT(read("TUTTI_REPRODUCIBLE", " Yes"), testing::Pair(TUTTI_OK, "1"));
  EXPECT_THAT(read("TUTTI_STALL_WARNING", "1.5s"), testing::Pair(TUTTI_OK, "1500"));
  EXPECT_THAT(read("TUTTI_STALL_WARNING", ""), testing::Pair(TUTTI_OK, ""));
  EXPECT_THAT(read("TUTTI_STALL_WARNING", "soon"), testing::Pair(TUTTI_ERR_SETTING, ""));
  refused(read("TUTTI_HOST_ID", "12345678").first, "needs 9 bytes");
  refused(read("TUTTI_NONE", "1").first, "TUTTI_NONE is not a setting");
}

TEST(Messages, OneThatIsTooLargeForALooseReceiveIsAMismatch) {
  World(1).run([](tutti_comm* comm, int /*rank*/) {
    std::array<char, 8> room{};
    refused(tutti_send(comm, "", 1, TUTTI_INT8, 0, 0), "itself");
    refused(tutti_send_bytes(comm, "", 1, 0, TUTTI_ANY_TAG), "tag");
    ASSERT_EQ(tutti_send_bytes(comm, "12345", 5, 0, 3), TUTTI_OK);
    EXPECT_EQ(tutti_recv_bytes(comm, room.data(), 4, 0, 3, nullptr), TUTTI_ERR_MISMATCH);
    EXPECT_THAT(tutti_last_error(), testing::ContainsRegex("sent 5 bytes with tag 3, but .* has room for only 4"));
    EXPECT_THAT(room, Each(0));
  });
}

TEST(Messages, AProbeTakesAnyTag) {
  World(2).run([](tutti_comm* comm, int rank) {
    int peer = -1;
    refused(tutti_probe(comm, -2, &peer), "the tag is -2");
    if (rank == 1) return void(tutti_send_bytes(comm, "x", 1, 0, 7));
    while (peer < 0) ASSERT_EQ(tutti_probe(comm, 7, &peer), TUTTI_OK);
    for (const auto& [tag, sender] : {std::pair(8, -1), {TUTTI_ANY_TAG, 1}}) {
      EXPECT_EQ(tutti_probe(comm, tag, &peer), TUTTI_OK);
      EXPECT_EQ(peer, sender);
    }
  });
}

// Rank 0 sends rank 1 a part, for which that has `room`. Each then destroys the communicator; `first` does both before
// the other does either. Gives how many calls failed.
int failures_of_a_part(const std::string& transport, size_t room, std::optional<int> first, bool linked) {
  std::latch ahead(1);
  std::atomic<int> failures{0};
  World world(2, "TUTTI_LOG=error;TUTTI_TRANSPORT=" + transport);
  world.run([&](tutti_comm* comm, int rank) {
    if (linked) tutti_barrier(comm);
    const std::array<size_t, 2> sent{0, rank == 0 ? 1U : 0}, expected{rank == 1 ? room : 0, 0};
    int part = rank;
    if (first == 1 - rank) ahead.wait();
    failures += tutti_alltoallv(comm, &rank, sent.data(), nullptr, &part, expected.data(), nullptr, TUTTI_INT32) != 0;
    failures += tutti_destroy(std::exchange(world.comm(rank), nullptr)) != TUTTI_OK;
    if (first == rank) ahead.count_down();
  });
  return failures;
}

TEST(Communicators, ADroppedPartOfAnAlltoallvIsReportedByDestroyAtTheLatest) {
  for (const std::string transport : {"shm", "tcp"}) {
    for (const bool linked : {false, true}) {
      SCOPED_TRACE(transport + (linked ? ", linked" : ""));
      for (const std::optional<int> first : std::array<std::optional<int>, 4>{0, 1})
        EXPECT_GT(failures_of_a_part(transport, 0, first, linked), 0) << first.value_or(-1);
      for (const std::optional<int> first : std::array<std::optional<int>, 4>{0})
        EXPECT_EQ(failures_of_a_part(transport, 1, first, linked), 0) << first.value_or(-1);
    }
  }
}

TEST(Communicators, AnErrorInOneGivesItsNameAndTheRankInTheJob) {
  World world(3);
  std::array<tutti_comm*, 3> subsets{};
  const std::array members{2, 1};
  for (const int rank : members) tutti_subset(world.comm(rank), members.data(), 2, 0, &subsets.at(rank));
  tutti_set_name(subsets[1], "the pair");
  tutti_abort(subsets[2]);
  EXPECT_EQ(tutti_barrier(subsets[1]), TUTTI_ERR_ABORTED);
  EXPECT_THAT(tutti_last_error(),
              testing::ContainsRegex("barrier #1 on the pair failed: rank 2 .*number 0 in this communicator"));
  for (tutti_comm* subset : subsets) tutti_destroy(subset);
}

// Rank 2 waits for rank 1, which has started the call but is waiting in another, for rank 0.
TEST(Requests, ARankThatWaitsElsewhereIsNotBlamed) {
  World world(3, "TUTTI_ALGORITHM=allreduce:ring");
  std::array<std::array<int, 3>, 3> data{};
  world.run([](tutti_comm* comm, int /*rank*/) { ASSERT_EQ(Trial(comm, {.call = Call::alltoall}).run(), ""); });
  ASSERT_EQ(tutti_set_timeout(world.comm(2), 3000), TUTTI_OK);
  world.run([&](tutti_comm* comm, int rank) {
    if (rank == 0) return;
    tutti_request* request = nullptr;
    ASSERT_EQ(tutti_iallreduce(comm, &data.at(rank), &data.at(rank), 3, TUTTI_INT32, TUTTI_SUM, &request), TUTTI_OK);
    EXPECT_EQ(rank == 1 ? tutti_recv(comm, data.data(), 1, TUTTI_INT32, 0, 0) : tutti_wait(request), TUTTI_ERR_TIMEOUT);
    EXPECT_THAT(tutti_last_error(), testing::ContainsRegex("no progress for 3 s: rank 0 .* has not made this call"));
    tutti_request_free(request);
  });
}

TEST(Communicators, SplitOrdersByKeyAndSharesLinks) {
  World(5).run([](tutti_comm* comm, int rank) {
    ASSERT_EQ(Trial(comm, {.call = Call::alltoall}).run(), "");
    tutti_comm* part = comm;
    ASSERT_EQ(tutti_split(comm, rank == 2 ? TUTTI_NO_COLOR : rank % 2, -rank, &part), TUTTI_OK);
    ASSERT_EQ(part == nullptr, rank == 2);
    if (!part) return;
    std::array<int, 2> members{};
    ASSERT_EQ(tutti_allgather(part, &rank, members.data(), 1, TUTTI_INT32), TUTTI_OK);
    EXPECT_EQ(members, (rank % 2 ? std::array{3, 1} : std::array{4, 0}));
    EXPECT_EQ(counter(part, "links"), 4);
    tutti_destroy(part);
  });
}

// Rank 1 takes no part. Rank 3 makes all its subsets and starts their calls before the others have made any.
TEST(Communicators, SubsetsAreMadeByTheirMembersAlone) {
  for (const std::string transport : {"shm", "tcp"}) {
    std::latch ahead(1);
    World(4, "TUTTI_TRANSPORT=" + transport).run([&](tutti_comm* comm, int rank) {
      if (rank == 1) return;
      if (rank != 3) ahead.wait();
      const std::vector list{3, 0, 2}, pair{0, 3};
      std::array<tutti_comm*, 5> made{};  // label 0 twice, labels 7 and 8, and another list
      for (const int i : rank == 3 ? std::array{0, 1, 2, 3} : std::array{3, 0, 2, 1}) {
        EXPECT_EQ(tutti_subset(comm, list.data(), 3, i < 2 ? 0 : 5 + i, &made.at(i)), TUTTI_OK);
        if (rank == 2 || made[4] || (rank == 0 && i != 1)) continue;
        EXPECT_EQ(tutti_subset(comm, pair.data(), 2, 0, &made[4]), TUTTI_OK);
      }
      std::array<std::array<int, 3>, 5> seen{};
      std::array<int, 5> mine{};
      std::array<tutti_request*, 5> requests{};
      for (int i = 0; i < 5 && made.at(i); ++i) {
        mine.at(i) = 10 * i + rank;
        EXPECT_EQ(tutti_iallgather(made.at(i), &mine.at(i), &seen.at(i), 1, TUTTI_INT32, &requests.at(i)), TUTTI_OK);
      }
      if (rank == 3) ahead.count_down();
      for (int i = 0; i < 5 && made.at(i); ++i) {
        EXPECT_EQ(tutti_wait(requests.at(i)), TUTTI_OK) << tutti_last_error();
        EXPECT_EQ(seen.at(i), (i < 4 ? std::array{10 * i + 3, 10 * i, 10 * i + 2} : std::array{40, 43, 0}));
        tutti_request_free(requests.at(i));
        tutti_destroy(made.at(i));
      }
    });
  }
}

TEST(Communicators, BadSubsetsAreRefused) {
  World world(3);
  tutti_comm *first = nullptr, *other = nullptr;
  const auto subset = [&](std::vector<int> list, tutti_comm** result) {
    return tutti_subset(world.comm(1), list.data(), static_cast<int>(list.size()), 9, result);
  };
  refused(subset({}, &other), "the list has 0 ranks");
  refused(tutti_subset(world.comm(1), nullptr, 1, 0, &other), "the list of ranks is NULL");
  refused(subset({1, 3}, &other), "a rank of the list is 3");
  refused(subset({-1, 1}, &other), "a rank of the list is -1");
  refused(subset({2, 1, 2}, &other), "rank 2 twice");
  refused(subset({0, 2}, &other), "lacks rank 1");
  ASSERT_EQ(subset({1}, &first), TUTTI_OK);
  refused(subset({1}, &other), "still exists");
  EXPECT_EQ(other, nullptr);
  EXPECT_EQ(Trial(first, {}).run(), "");
  tutti_destroy(first);
}

TEST(Statistics, AStragglerStandsOut) {
  std::atomic<int> waiting{0};
  World(3, "TUTTI_ALGORITHM=allreduce:one_shot").run([&](tutti_comm* comm, int rank) {
    const auto waited = [&](int peer) {
      double seconds = -1;
      EXPECT_EQ(tutti_wait_time(comm, peer, &seconds), TUTTI_OK);
      return seconds;
    };
    ASSERT_EQ(Trial(comm, {}).run(), "");
    const double before = waited(2);
    for (++waiting; waiting < 3;) std::this_thread::yield();
    if (rank == 2) std::this_thread::sleep_for(1s);
    ASSERT_EQ(Trial(comm, {}).run(), "");
    if (rank == 2) return;
    EXPECT_GT(waited(2) - before, 0.3);
    EXPECT_GT(waited(2), waited(1 - rank));
    uint64_t value = 0;
    refused(tutti_counter(comm, "bytes", &value), "there is no counter \"bytes\"");
  });
}

}  // namespace
