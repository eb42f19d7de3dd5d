// Calls on GPU buffers, with ranks as threads. These tests also run on a real GPU.
#include <gmock/gmock.h>

#include <deque>

#include "collectives/select.h"
#include "lib/engine/execute/gpu_staging.h"
#include "tests/gpu/numbers.h"
#include "tests/verbs/strict_job.h"

using namespace support;
using namespace std::chrono_literals;
using testing::ContainsRegex;

namespace {

using Body = std::function<void(tutti_comm* comm, int rank)>;

class GpuCalls : public testing::TestWithParam<std::string> {
 protected:
  static void run(int size, const std::string& settings, const Body& body) {
    if (GetParam() == "verbs")
      return StrictJob(strict::kProfiles[0], {.ranks = size, .settings = settings}).in_threads(body);
    if (GetParam() != "mixed") return World(size, "TUTTI_TRANSPORT=" + GetParam() + ";" + settings).run(body);
    // Two hosts, with shared memory within each and verbs between them.
    const strict::Fabric fabric(strict::kProfiles[0], 0, {strict::roce_host(0, 1), strict::roce_host(1, 1)});
    const auto place = [](int rank, tutti_options& /*options*/, std::string& own) {
      strict::Fabric::enter(rank % 2);
      own += ";TUTTI_HOST_ID=" + std::to_string(rank % 2);
    };
    World(size, settings, place).run([&](tutti_comm* comm, int rank) {
      strict::Fabric::enter(rank % 2);
      body(comm, rank);
    });
  }
};

INSTANTIATE_TEST_SUITE_P(, GpuCalls, testing::Values("shm", "tcp", "verbs", "mixed"),
                         [](const auto& info) { return info.param; });

// The n-th forces the n-th algorithm of every call.
std::vector<std::map<Call, std::string>> rounds_of_algorithms() {
  std::vector<std::map<Call, std::string>> rounds;
  std::map<Call, size_t> seen;
  for (const auto& algorithm : tutti::plan::all_algorithms()) {
    if (algorithm.kind == tutti::plan::Collective::message) continue;
    const auto call = static_cast<Call>(algorithm.kind);
    const size_t index = seen[call]++;
    rounds.resize(std::max(rounds.size(), index + 1));
    rounds[index][call] = std::string(name(algorithm.kind)) + ":" + algorithm.name;
  }
  return rounds;
}

// Rank 0's GPU is short of pinned memory, so that its calls go round the smallest ring that there is.
TEST_P(GpuCalls, EveryAlgorithmMatchesTheReference) {
  const GpuMemory any(0, 1);
  const auto hoard = tutti::core::locate({any.start(), 1}, false).gpu->borrow(tutti::core::GpuStaging::kPlenty);
  for (const auto& round : rounds_of_algorithms()) {
    std::string forced = "TUTTI_CHUNK=4k;TUTTI_ALGORITHM=";
    for (const auto& [call, algorithm] : round) forced += algorithm + ",";
    run(GetParam() == "mixed" ? 5 : 3, forced, [&](tutti_comm* comm, int rank) {
      uint64_t seed = forced.size();
      for (const auto& [call, algorithm] : round) {
        for (const size_t count : {1, 1025, 20001}) {
          for (const bool in_place : {false, true}) {
            const tutti_dtype dtype = ++seed % 3 ? TUTTI_FLOAT32 : TUTTI_BFLOAT16;
            const Case what{
                .call = call, .count = count, .dtype = dtype, .root = 1, .in_place = in_place, .seed = seed};
            ASSERT_EQ(Trial(comm, what, all_on(rank)).run(), "") << algorithm;
          }
        }
      }
    });
  }
}

TEST_P(GpuCalls, RandomCallsInEveryFormOnMixedMemory) {
  for (const int size : {1, 2, 5}) {
    run(size, "", [&](tutti_comm* comm, int rank) {
      std::mt19937_64 random(size);
      for (int round = 0; round < 60; ++round) {
        Trial trial(comm, random_case(random, size, 1 << 20), anywhere(rank));
        ASSERT_EQ(trial.run(static_cast<Form>((round + rank) % 3)), "");
      }
    });
  }
}

TEST_P(GpuCalls, LongCallsGoRoundTheRing) {
  run(2, "", [](tutti_comm* comm, int rank) {
    for (const Case& what : {Case{.count = 2500001, .in_place = true},
                             Case{.call = Call::alltoall, .count = 2300000, .varied = true, .seed = 3},
                             Case{.call = Call::reduce_scatter, .count = 2200001, .in_place = true}})
      ASSERT_EQ(Trial(comm, what, all_on(rank)).run(), "");
  });
}

TEST_P(GpuCalls, ManyInFlight) {
  for (const char* settings : {"TUTTI_CHUNK=4k", "TUTTI_PROGRESS_THREAD=1"}) {
    run(3, settings, [](tutti_comm* comm, int rank) {
      std::mt19937_64 random(7);
      std::deque<Trial> trials;
      for (int index = 0; index < 30; ++index)
        ASSERT_EQ(trials.emplace_back(comm, random_case(random, 3, 1 << 19), anywhere(rank)).start(Form::nonblocking),
                  TUTTI_OK);
      for (; !trials.empty(); trials.pop_back()) {
        ASSERT_EQ(tutti_wait(trials.back().request()), TUTTI_OK) << tutti_last_error();
        ASSERT_EQ(trials.back().verify(), "");
      }
    });
  }
}

// These floats round differently in any other order.
TEST_P(GpuCalls, ResultsHaveTheSameBitsAsOnTheHost) {
  run(3, "", [](tutti_comm* comm, int rank) {
    for (const Call call : {Call::allreduce, Call::reduce, Call::reduce_scatter, Call::scan}) {
      for (const size_t count : {7, 100000}) {
        const Case what{.call = call, .count = count, .rough = true};
        Trial on_host(comm, what), on_gpu(comm, what, all_on(rank));
        ASSERT_EQ(on_host.start(Form::blocking), TUTTI_OK);
        ASSERT_EQ(on_gpu.start(Form::blocking), TUTTI_OK);
        EXPECT_TRUE(on_gpu.snapshot() == on_host.snapshot()) << what.describe();
      }
    }
  });
}

// One tag carries them all, so they must keep their order, whichever memory each is in. Rank 2 sends to itself.
TEST_P(GpuCalls, MessagesBetweenAnyKindsOfMemory) {
  run(3, "", [](tutti_comm* comm, int rank) {
    const int peer = rank == 2 ? 2 : 1 - rank;
    const auto place = [&](bool on_gpu) { return on_gpu ? rank : Numbers::kHost; };
    for (const size_t count : {1, 3000, 700001}) {
      std::deque<Numbers> sent;
      std::array<tutti_request*, 4> sends{};
      for (int index = 0; index < 4; ++index) {
        Numbers& one = sent.emplace_back(place(index % 2 == 0), count, 10 * rank + index);
        ASSERT_EQ(tutti_isend_bytes(comm, one.data(), one.bytes(), peer, 5, &sends.at(index)), TUTTI_OK);
      }
      for (int index = 0; index < 4; ++index) {
        Numbers got(place(index < 2), count + 1, 0);
        tutti_envelope envelope{};
        ASSERT_EQ(tutti_recv_bytes(comm, got.data(), got.bytes(), peer, 5, &envelope), TUTTI_OK) << tutti_last_error();
        std::vector<int> expected = numbers(count, 10 * peer + index);
        expected.push_back(static_cast<int>(count));
        EXPECT_TRUE(got.read() == expected) << count << " " << index;
        EXPECT_EQ(envelope.bytes, count * sizeof(int));
      }
      for (tutti_request* request : sends) {
        EXPECT_EQ(tutti_wait(request), TUTTI_OK);
        tutti_request_free(request);
      }
    }
  });
}

TEST_P(GpuCalls, ASmallSendDoesNotWaitForItsReceive) {
  run(3, "", [](tutti_comm* comm, int rank) {
    const int peer = rank == 2 ? 2 : 1 - rank;
    Numbers data(rank, 100, rank);
    ASSERT_EQ(tutti_send_bytes(comm, data.data(), data.bytes(), peer, 0), TUTTI_OK) << tutti_last_error();
    ASSERT_EQ(tutti_recv_bytes(comm, data.data(), data.bytes(), peer, 0, nullptr), TUTTI_OK) << tutti_last_error();
    EXPECT_EQ(data.read(), numbers(100, peer));
  });
}

void expect_to_stay_pending(tutti_request* request) {
  for (const auto until = std::chrono::steady_clock::now() + 20ms; std::chrono::steady_clock::now() < until;) {
    int done = 0;
    ASSERT_EQ(tutti_test(request, &done), TUTTI_OK) << tutti_last_error();
    ASSERT_FALSE(done);
  }
}

// The stream's earlier work makes the input, and also writes to the output. Its later work reads the result.
TEST(GpuStreams, ACallLiesBetweenAStreamsEarlierAndLaterWork) {
  for (const size_t count : {2, 500000}) {
    World(2).run([&](tutti_comm* comm, int rank) {
      Numbers made(rank, count, rank), in(rank, count, -9), out(rank, count, -9), later(rank, count, -9);
      const HeldStream stream(rank);
      stream.copy(in.memory(), made.memory(), in.bytes());
      stream.copy(out.memory(), made.memory(), in.bytes());
      ASSERT_EQ(tutti_set_stream(comm, stream.get()), TUTTI_OK);
      tutti_request* request = nullptr;
      ASSERT_EQ(tutti_iallreduce(comm, in.data(), out.data(), count, TUTTI_INT32, TUTTI_SUM, &request), TUTTI_OK);
      expect_to_stay_pending(request);
      EXPECT_EQ(tutti_barrier(comm), TUTTI_OK);  // a call on host memory waits for no stream
      stream.let_go();
      ASSERT_EQ(tutti_wait(request), TUTTI_OK) << tutti_last_error();
      tutti_request_free(request);
      stream.copy(later.memory(), out.memory(), out.bytes());
      stream.finish();
      EXPECT_TRUE(later.read() == numbers(count, 1, 2));
    });
  }
}

TEST(GpuStreams, AReceiveWaitsForItsStream) {
  for (const int sender : {0, 1}) {
    for (const size_t count : {2, 500000}) {
      World(2).run([&](tutti_comm* comm, int rank) {
        Numbers sent(Numbers::kHost, count, 7);
        tutti_request *send = nullptr, *receive = nullptr;
        if (rank == sender) tutti_isend_bytes(comm, sent.data(), sent.bytes(), 0, 0, &send);
        if (rank == 0) {
          Numbers junk(0, count, -9), got(0, count, -9);
          const HeldStream stream(0);
          stream.copy(got.memory(), junk.memory(), got.bytes());
          tutti_set_stream(comm, stream.get());
          ASSERT_EQ(tutti_irecv_bytes(comm, got.data(), got.bytes(), sender, 0, nullptr, &receive), TUTTI_OK);
          expect_to_stay_pending(receive);
          stream.let_go();
          EXPECT_EQ(tutti_wait(receive), TUTTI_OK) << tutti_last_error();
          stream.finish();
          EXPECT_TRUE(got.read() == sent.read());
        }
        tutti_request_free(send);
        tutti_request_free(receive);
      });
    }
  }
}

// The stream copies each rank's numbers to its pinned buffer. The first round leaves a plan that is quick to run.
TEST(GpuStreams, APinnedBufferWaitsForItsStream) {
  for (const size_t count : {2, 500000}) {
    World(2).run([&](tutti_comm* comm, int rank) {
      const Numbers made(rank, count, rank);
      const GpuMemory pinned(rank, made.bytes(), GpuMemory::Kind::pinned);
      int* data = reinterpret_cast<int*>(pinned.start());
      const auto after_a_copy = [&](const std::function<tutti_status()>& call) {
        std::fill_n(data, count, -9);
        const HeldStream stream(rank);
        stream.copy(pinned, made.memory(), made.bytes());
        tutti_set_stream(comm, stream.get());
        stream.let_go();
        EXPECT_EQ(call(), TUTTI_OK) << tutti_last_error();
        stream.finish();
        return std::vector(data, data + count);
      };
      const auto sum = [&] { return tutti_allreduce(comm, data, data, count, TUTTI_INT32, TUTTI_SUM); };
      for (int round = 0; round < 3; ++round) EXPECT_TRUE(after_a_copy(sum) == numbers(count, 1, 2));
      const auto message = [&] {
        return rank ? tutti_recv(comm, data, count, TUTTI_INT32, 0, 0)
                    : tutti_send(comm, data, count, TUTTI_INT32, 1, 0);
      };
      EXPECT_TRUE(after_a_copy(message) == numbers(count, 0));
    });
  }
}

TEST(GpuStreams, AFlagLetsPinnedBuffersPass) {
  World world(1, "", [](int /*rank*/, auto& options, auto&) { options.flags = TUTTI_UNORDERED_HOST_BUFFERS; });
  const GpuMemory pinned(0, 4, GpuMemory::Kind::pinned);
  const HeldStream stream(0);
  tutti_set_stream(world.comm(0), stream.get());
  tutti_set_timeout(world.comm(0), 1000);
  EXPECT_EQ(tutti_broadcast(world.comm(0), pinned.start(), 1, TUTTI_INT32, 0), TUTTI_OK);
}

TEST(GpuStreams, TheDefaultStreamIsTheCallersAndTheBuffers) {
  if (gpu_count() < 2) GTEST_SKIP() << "it needs two GPUs";
  for (const int busy : {0, 1}) {
    World world(1);
    Numbers in(0, 10, 3), out(0, 10, 0);
    const HeldStream stream(busy, 0);
    const OnGpu caller(1);
    tutti_request* request = nullptr;
    ASSERT_EQ(tutti_iallgather(world.comm(0), in.data(), out.data(), 10, TUTTI_INT32, &request), TUTTI_OK);
    expect_to_stay_pending(request);
    stream.let_go();
    EXPECT_EQ(tutti_wait(request), TUTTI_OK);
    tutti_request_free(request);
    EXPECT_EQ(out.read(), numbers(10, 3));
  }
}

TEST(GpuStreams, EachStartOfAPersistentCallWaitsAnew) {
  World(2).run([](tutti_comm* comm, int rank) {
    Numbers data(rank, 1000, 0);
    tutti_request* request = nullptr;
    ASSERT_EQ(tutti_allreduce_init(comm, data.data(), data.data(), 1000, TUTTI_INT32, TUTTI_SUM, &request), TUTTI_OK);
    for (const int first : {5, 50}) {
      const Numbers made(rank, 1000, first);
      const HeldStream stream(rank);
      stream.copy(data.memory(), made.memory(), data.bytes());
      tutti_set_stream(comm, stream.get());
      ASSERT_EQ(tutti_start(request), TUTTI_OK);
      expect_to_stay_pending(request);
      stream.let_go();
      ASSERT_EQ(tutti_wait(request), TUTTI_OK) << tutti_last_error();
      EXPECT_EQ(data.read(), numbers(1000, 2 * first, 2));
      tutti_barrier(comm);
    }
    tutti_request_free(request);
  });
}

TEST(GpuStreams, EveryRankBlamesAStreamThatNeverFinishes) {
  std::array<Numbers, 2> data{Numbers(0, 10, 0), Numbers(Numbers::kHost, 10, 0)};
  const HeldStream stream(0);
  for (const int impatient : {0, 1}) {
    World(2).run([&](tutti_comm* comm, int rank) {
      tutti_set_stream(comm, stream.get());
      if (rank == impatient) tutti_set_timeout(comm, 900);
      void* mine = data.at(rank).data();
      EXPECT_EQ(tutti_allreduce(comm, mine, mine, 10, TUTTI_INT32, TUTTI_SUM), TUTTI_ERR_TIMEOUT);
      EXPECT_THAT(tutti_last_error(),
                  ContainsRegex(R"(rank 0 \(.*\) is waiting for earlier work or a copy on GPU 0 \()"));
    });
  }
}

TEST(GpuStreams, ACallCannotBeCapturedAndSparesOtherCaptures) {
  Numbers data(0, 10, 3), copy(0, 10, 0);
  const OnGpu on(0);
  CUstream captured = nullptr, plain = nullptr;
  check(cuStreamCreate(&captured, CU_STREAM_NON_BLOCKING));
  check(cuStreamCreate(&plain, CU_STREAM_NON_BLOCKING));
  World world(1);
  tutti_comm* comm = world.comm(0);
  check(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
  tutti_set_stream(comm, plain);
  EXPECT_EQ(tutti_allgather(comm, data.data(), copy.data(), 10, TUTTI_INT32), TUTTI_OK) << tutti_last_error();
  tutti_set_stream(comm, captured);
  EXPECT_EQ(tutti_allgather(comm, data.data(), copy.data(), 10, TUTTI_INT32), TUTTI_ERR_RESOURCE);
  EXPECT_THAT(tutti_last_error(), ContainsRegex("GPU 0 .* is capturing a graph on the stream"));
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(captured, &graph), CUDA_SUCCESS);
  EXPECT_EQ(copy.read(), numbers(10, 3));
}

TEST(GpuContexts, TheThreadKeepsItsOwn) {
  World world(1);
  CUcontext before = nullptr, after = nullptr;
  const OnGpu on(1);
  cuCtxGetCurrent(&before);
  EXPECT_EQ(Trial(world.comm(0), {}, all_on(0)).run(), "");
  cuCtxGetCurrent(&after);
  EXPECT_EQ(after, before);
}

TEST(GpuContexts, ADeviceMayBeResetBetweenCalls) {
  World world(1);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(Trial(world.comm(0), {}, all_on(0)).run(), "");
    check(cuDevicePrimaryCtxReset(0));
  }
}

}  // namespace
