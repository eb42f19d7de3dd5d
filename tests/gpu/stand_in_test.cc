// What needs the stand-in: failures on demand, counts of what Tutti asks for, and proof that it catches broken callers.
#include <gmock/gmock.h>

#include <barrier>

#include "tests/gpu/numbers.h"
#include "tests/support/world.h"

using namespace support;
using testing::ContainsRegex;

namespace {

constexpr size_t kMiB = 1 << 20;

class StandIn : public testing::Test {
 protected:
  void SetUp() override {
    if (!strict_cuda_fail) GTEST_SKIP() << "this is a real driver";
    reset();
  }
  void TearDown() override {
    if (strict_cuda_fail) reset();
  }
  static void reset() {
    for (int gpu = 0; gpu < gpu_count(); ++gpu) check(cuDevicePrimaryCtxReset(gpu));
  }
};

TEST_F(StandIn, ALongCallPinsLittleAndStoresWhileItStillFetches) {
  World(2).run([](tutti_comm* comm, int rank) {
    ASSERT_EQ(Trial(comm, {.count = 6 * kMiB, .memory = Memory::plain}, all_on(rank)).run(), "");
  });
  EXPECT_LE(strict_cuda_pinned_bytes(0), 16 * kMiB);
  EXPECT_LE(strict_cuda_copies(0), 2 * 24 * 2);  // of half a MiB or more
  EXPECT_GE(strict_cuda_turns(0), 5);
}

TEST_F(StandIn, PartsThatLieFarApartPinNoMore) {
  World(2).run([](tutti_comm* comm, int rank) {
    const std::array<size_t, 2> counts{1, 1}, offsets{5 * kMiB, 0};
    Numbers in(rank, 1, 40 + rank), out(rank, 5 * kMiB + 1, 0);
    ASSERT_EQ(tutti_allgatherv(comm, in.data(), out.data(), counts.data(), offsets.data(), TUTTI_INT32), TUTTI_OK);
    std::vector<int> expected = numbers(5 * kMiB + 1, 0);
    expected.back() = 40, expected.front() = 41;
    EXPECT_TRUE(out.read() == expected);
  });
  EXPECT_LE(strict_cuda_pinned_bytes(0), 16 << 10);
}

// Rank 1 lets all of rank 0's calls take their memory before it joins any. The last ones run on two blocks.
TEST_F(StandIn, ManyLongCallsShareALimit) {
  constexpr size_t kCalls = 40, kCount = 2 * kMiB;
  std::barrier started(2);
  World(2).run([&](tutti_comm* comm, int rank) {
    tutti_barrier(comm);
    Numbers data(rank == 0 ? 0 : Numbers::kHost, kCount, rank == 0 ? 7 : 0);
    std::array<tutti_request*, kCalls> requests{};
    if (rank == 1) started.arrive_and_wait();
    for (tutti_request*& request : requests) {
      ASSERT_EQ(tutti_ibroadcast(comm, data.data(), kCount, TUTTI_INT32, 0, &request), TUTTI_OK);
      if (rank == 1) tutti_wait(request);
    }
    for (int turns = 0, done = 0; rank == 0 && turns < 2000; ++turns) tutti_test(requests.back(), &done);
    if (rank == 0) started.arrive_and_wait();
    for (tutti_request* request : requests) {
      EXPECT_EQ(tutti_wait(request), TUTTI_OK);
      tutti_request_free(request);
    }
    EXPECT_TRUE(data.read() == numbers(kCount, 7));
  });
  EXPECT_GE(strict_cuda_pinned_bytes(0), 256 * kMiB);
  EXPECT_LE(strict_cuda_pinned_bytes(0), 258 * kMiB);
}

TEST_F(StandIn, AWarmCallPinsNothingAndASmallOneCopiesOnceEachWay) {
  World(3).run([](tutti_comm* comm, int rank) {
    ASSERT_EQ(Trial(comm, {.call = Call::alltoall, .count = 10}, all_on(rank)).run(), "");
    const size_t pinned = strict_cuda_pinned_bytes(rank), copies = strict_cuda_copies(rank);
    ASSERT_EQ(Trial(comm, {.call = Call::alltoall, .count = 10}, all_on(rank)).run(), "");
    EXPECT_EQ(strict_cuda_pinned_bytes(rank), pinned);
    EXPECT_EQ(strict_cuda_copies(rank), copies + 2);
  });
}

struct Trouble {
  const char* function;
  int after;
  CUresult error;
  const char* words;
};

// Rank 1's driver fails. A rank whose call has ended then reuses its buffers, and nothing may change them.
TEST_F(StandIn, EveryRankHearsOfADriverErrorAndNothingWritesAfterIt) {
  for (const Trouble& trouble : {
           Trouble{"cuMemHostAlloc", 0, CUDA_ERROR_OUT_OF_MEMORY, "pin [0-9]+ MiB of host memory: out of memory"},
           Trouble{"cuStreamCreate", 1, CUDA_ERROR_OUT_OF_MEMORY, "create a stream: out of memory"},
           Trouble{"cuEventCreate", 3, CUDA_ERROR_OUT_OF_MEMORY, "create an event: out of memory"},
           Trouble{"cuEventRecord", 12, CUDA_ERROR_INVALID_VALUE, "record an event: CUDA error 1"},
           Trouble{"cuMemcpyAsync", 0, CUDA_ERROR_INVALID_VALUE, "copy from the buffer: CUDA error 1"},
           Trouble{"cuMemcpyAsync", 8, CUDA_ERROR_INVALID_VALUE, "copy to the buffer: CUDA error 1"},
           Trouble{"cuEventQuery", 9, CUDA_ERROR_INVALID_VALUE, "finish its work: CUDA error 1"},
       }) {
    reset();
    strict_cuda_fail(1, trouble.function, trouble.after, trouble.error);
    World(3).run([&](tutti_comm* comm, int rank) {
      Trial trial(comm, {.count = kMiB / 2}, all_on(rank));
      tutti_status status = trial.start(Form::blocking);
      if (status == TUTTI_OK) status = tutti_barrier(comm);
      EXPECT_EQ(status, TUTTI_ERR_RESOURCE) << trouble.function;
      EXPECT_THAT(tutti_last_error(),
                  ContainsRegex(R"(rank 1 \(.*\): GPU 1 \(Strict stand-in, 0000:fb:00.0\) cannot )" +
                                std::string(trouble.words)));
      trial.overwrite();
      const OnGpu on(rank);
      check(cuCtxSynchronize());
      const std::vector<std::byte> after = trial.snapshot();
      EXPECT_TRUE(after == std::vector(after.size(), std::byte{0x3c})) << trouble.function;
    });
  }
}

// Freeing memory that a copy still uses would abort the process.
TEST_F(StandIn, AnAbortLeavesNoCopyUnderWay) {
  for (const size_t copies : {1, 9, 12}) {
    reset();
    World(2).run([&](tutti_comm* comm, int rank) {
      Trial trial(comm, {.count = kMiB}, all_on(rank));
      const tutti_status started = trial.start(Form::nonblocking);
      for (int done = 0; rank == 0 && strict_cuda_copies(0) < copies;)
        ASSERT_EQ(tutti_test(trial.request(), &done), TUTTI_OK);
      if (rank == 0) tutti_abort(comm);
      EXPECT_EQ(started == TUTTI_OK ? tutti_wait(trial.request()) : started, TUTTI_ERR_ABORTED);
    });
  }
}

TEST_F(StandIn, AfterAKernelsFaultOnlyHostMemoryServes) {
  World(2).run([](tutti_comm* comm, int rank) {
    Numbers data(rank, 10, 0);
    if (rank == 1) {
      const OnGpu on(1);
      strict_cuda_fail(1, "cuCtxSynchronize", 0, CUDA_ERROR_ILLEGAL_ADDRESS);
      cuCtxSynchronize();
    }
    tutti_comm* copy = nullptr;
    ASSERT_EQ(tutti_dup(comm, &copy), TUTTI_OK) << tutti_last_error();
    EXPECT_EQ(tutti_allreduce(copy, data.data(), data.data(), 10, TUTTI_INT32, TUTTI_SUM), TUTTI_ERR_RESOURCE);
    EXPECT_THAT(tutti_last_error(), ContainsRegex(R"(rank 1 .*GPU cannot be used: .*\(CUDA_ERROR_ILLEGAL_ADDRESS\))"));
    tutti_destroy(copy);
    EXPECT_EQ(Trial(comm, {}).run(), "");
  });
}

class BrokenCallerDeathTest : public StandIn {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    StandIn::SetUp();
    if (IsSkipped()) return;
    const OnGpu on(0);
    check(cuMemAlloc(&device, 64));
    check(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), 64, 0));
    check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    check(cuEventCreate(&event, 0));
  }

  CUdeviceptr device = 0;
  char* pinned = nullptr;
  CUstream stream = nullptr;
  CUevent event = nullptr;
};

TEST_F(BrokenCallerDeathTest, TouchesDeviceMemory) {
  World world(1, "TUTTI_GPU_BUFFERS=0");
  EXPECT_EQ(tutti_set_stream(world.comm(0), nullptr), TUTTI_ERR_ARGUMENT);
  EXPECT_DEATH(tutti_allgather(world.comm(0), reinterpret_cast<void*>(device), pinned, 64, TUTTI_INT8), "");
}

TEST_F(BrokenCallerDeathTest, MixesUpContexts) {
  EXPECT_DEATH(cuEventQuery(event), "the thread has no current context");
  const OnGpu other(1);
  EXPECT_DEATH(cuEventRecord(event, nullptr), "the event belongs to another context");
  EXPECT_DEATH(cuStreamSynchronize(stream), "the stream belongs to another context");
  EXPECT_DEATH(cuMemcpyAsync(device, address_of(pinned), 64, nullptr), "the memory belongs to another context");
}

TEST_F(BrokenCallerDeathTest, CopiesFromTheWrongMemory) {
  const OnGpu on(0);
  std::array<char, 64> pageable{};
  EXPECT_DEATH(cuMemcpyAsync(device, address_of(pageable.data()), 64, stream), "the host memory is not pinned");
  EXPECT_DEATH(cuMemcpyAsync(device + 1, address_of(pinned), 64, stream), "it goes beyond an allocation");
}

TEST_F(BrokenCallerDeathTest, DoesNotWaitForACopy) {
  const OnGpu on(0);
  pinned[0] = 1;
  check(cuMemcpyAsync(device, address_of(pinned), 32, stream));
  EXPECT_DEATH((pinned[0] = 2, cuStreamSynchronize(stream)), "its source was changed before it ended");
  EXPECT_DEATH(cuMemFreeHost(pinned), "a copy still uses the memory");
  check(cuMemcpyAsync(address_of(pinned + 32), device, 32, stream));
  EXPECT_NE(pinned[32], 1);
  check(cuStreamSynchronize(stream));
  EXPECT_EQ(pinned[32], 1);
}

TEST_F(BrokenCallerDeathTest, OutlivesAReset) {
  const OnGpu on(0);
  reset();
  EXPECT_DEATH(cuStreamSynchronize(stream), "not a stream, or not any more");
  EXPECT_DEATH(cuEventQuery(event), "not an event, or not any more");
}

}  // namespace
