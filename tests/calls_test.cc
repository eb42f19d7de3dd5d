// Every call and every algorithm against the reference, with ranks as threads.
#include <gmock/gmock.h>
#include <sys/uio.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <filesystem>
#include <latch>
#include <numeric>
#include <set>
#include <thread>
#include <utility>

#include "collectives/select.h"
#include "tests/support/reference.h"
#include "tests/support/trial.h"
#include "tests/support/world.h"

using namespace support;

namespace {

struct Placement {
  std::string name, settings, hosts;
};
void PrintTo(const Placement& placement, std::ostream* out) { *out << placement.name; }

class Calls : public testing::TestWithParam<Placement> {
 protected:
  World world(int size, const std::string& settings) const {
    return {size, GetParam().settings + ";" + settings, on_hosts(GetParam().hosts)};
  }
};

// Elements of four bytes, around the cell, the chunk, the direct threshold, the window, and the credits.
std::vector<size_t> boundaries(int parts) {
  std::vector<size_t> counts{0, 1, 3, 24, 25};
  for (const size_t chunks : {1, 2, 9})
    for (const int nudge : {-1, 0, 1}) counts.push_back(chunks * 1024 * (chunks == 1 ? 1 : parts) + nudge);
  return counts;
}

// Reductions that change a plan, or how its steps are run.
constexpr std::array<std::pair<tutti_dtype, tutti_op>, 5> kLessPlain{{{TUTTI_FLOAT32, kScaledSum},
                                                                      {TUTTI_OPAQUE(12), kOrdered},
                                                                      {TUTTI_BFLOAT16, kScaledSum},
                                                                      {TUTTI_OPAQUE(1500), kCommuting},
                                                                      {TUTTI_COMPLEX128, TUTTI_AVG}}};

bool is_for_hosts(const tutti::plan::Algorithm& algorithm) {
  const std::string own = algorithm.name;
  return own == "leaders" || own == "hierarchical" || own == "shifted" || own == "sliced" || own.starts_with("host_") ||
         own.starts_with("pooled");
}

TEST_P(Calls, EveryAlgorithmMatchesTheReference) {
  std::vector<std::string> rounds;  // the n-th forces the n-th algorithm of every call
  std::array<size_t, 16> seen{};
  for (const auto& algorithm : tutti::plan::all_algorithms()) {
    const size_t index = seen.at(static_cast<size_t>(algorithm.kind))++;
    rounds.resize(std::max(rounds.size(), index + 1));
    if (algorithm.kind != tutti::plan::Collective::message)
      rounds[index] += std::string(name(algorithm.kind)) + ":" + algorithm.name + ",";
  }
  std::set<std::string> used;
  for (const int size : GetParam().name == "shm" ? std::vector{1, 2, 3, 4, 5, 6, 7, 8, 9} : std::vector{2, 5, 7}) {
    for (const std::string& forced : rounds) {
      if (GetParam().name == "shm" && forced.starts_with("allreduce:host_")) continue;
      world(size, "TUTTI_CHUNK=4k;TUTTI_ALGORITHM=" + forced).run([&](tutti_comm* comm, int rank) {
        uint64_t seed = 0;
        for (const Call call : kCalls) {
          const std::string prefix = std::string(tutti::plan::kCollectiveNames.at(static_cast<size_t>(call))) + ":";
          if (("," + forced).find("," + prefix) == std::string::npos) continue;
          for (const size_t count : boundaries(has_parts(call) ? 1 : size)) {
            ++seed;
            Case what{call,
                      count,
                      seed % 4 ? TUTTI_FLOAT32 : TUTTI_BFLOAT16,
                      seed % 5 ? TUTTI_SUM : TUTTI_AVG,
                      static_cast<int>(seed % size),
                      seed % 3 == 0,
                      false,
                      Memory::mixed,
                      seed};
            ASSERT_EQ(Trial(comm, what).run(), "");
            if (rank == 0) used.insert(prefix + tutti_last_algorithm(comm));
            if (!reduces(call)) continue;
            std::tie(what.dtype, what.op) = kLessPlain.at(scramble(seed + size) % kLessPlain.size());
            what.count = (4 * count + width_of(what.dtype) - 1) / width_of(what.dtype);
            ASSERT_EQ(Trial(comm, what).run(), "");
          }
        }
      });
      ASSERT_FALSE(HasFailure()) << forced;
    }
  }
  for (const auto& algorithm : tutti::plan::all_algorithms()) {
    const std::string own = algorithm.name;
    if (algorithm.kind == tutti::plan::Collective::message || (is_for_hosts(algorithm) && GetParam().name != "mixed"))
      continue;
    EXPECT_TRUE(used.contains(name(algorithm.kind) + (":" + own))) << name(algorithm.kind) << " never ran " << own;
  }
}

TEST_P(Calls, RandomCallsInEveryForm) {
  for (const int size : {1, 2, 3, 6}) {
    world(size, "").run([&](tutti_comm* comm, int rank) {
      std::mt19937_64 random(size);
      for (int round = 0; round < 150; ++round)
        ASSERT_EQ(Trial(comm, random_case(random, size, 1 << 20)).run(static_cast<Form>((round + rank) % 3)), "");
    });
  }
}

// Each rank interleaves the calls of three communicators in its own order, and waits in yet another.
TEST_P(Calls, ManyInFlightOnOverlappingCommunicators) {
  for (const char* settings : {"TUTTI_CHUNK=4k", "TUTTI_PROGRESS_THREAD=1"}) {
    world(5, settings).run([&](tutti_comm* comm, int rank) {
      std::array<tutti_comm*, 3> comms{comm};
      ASSERT_EQ(tutti_split(comm, rank % 2, -rank, &comms[1]), TUTTI_OK);
      ASSERT_EQ(tutti_split(comm, rank / 3, rank, &comms[2]), TUTTI_OK);
      std::array<std::mt19937_64, 3> cases{std::mt19937_64(1), std::mt19937_64(2), std::mt19937_64(3)};
      std::mt19937_64 own(rank);
      for (int round = 0; round < 6; ++round) {
        std::vector<size_t> order(18);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::shuffle(order, own);
        std::vector<std::unique_ptr<Trial>> trials;
        for (const size_t turn : order) {
          tutti_comm* one = comms.at(turn % 3);
          trials.push_back(std::make_unique<Trial>(one, random_case(cases.at(turn % 3), tutti_size(one), 1 << 19)));
          ASSERT_EQ(trials.back()->start(Form::nonblocking), TUTTI_OK) << tutti_last_error();
        }
        std::ranges::shuffle(trials, own);
        for (const auto& trial : trials) {
          ASSERT_EQ(tutti_wait(trial->request()), TUTTI_OK) << tutti_last_error();
          ASSERT_EQ(trial->verify(), "");
        }
      }
      tutti_destroy(comms[1]);
      tutti_destroy(comms[2]);
    });
  }
}

TEST_P(Calls, SeparateCommunicatorsFromSeparateThreads) {
  world(3, "").run([&](tutti_comm* comm, int /*rank*/) {
    std::array<tutti_comm*, 3> copies{};
    for (tutti_comm*& copy : copies) ASSERT_EQ(tutti_dup(comm, &copy), TUTTI_OK);
    in_threads(3, [&](int index) {
      std::mt19937_64 random(index);
      for (int round = 0; round < 40; ++round)
        ASSERT_EQ(Trial(copies.at(index), random_case(random, 3, 1 << 19)).run(), "");
      tutti_destroy(copies.at(index));
    });
  });
}

// The reference reduces in the canonical order, and these floats round differently in any other.
// The program's threads, the progress thread and the control thread all meet the failure.
TEST_P(Calls, AnAbortFromAnotherThreadLeadsToAShrink) {
  World ranks = world(4, "TUTTI_PROGRESS_THREAD=1");
  ranks.run([&](tutti_comm* comm, int rank) {
    for (int round = 0; round < 3; ++round) {
      std::jthread aborter([=] {
        std::this_thread::sleep_for(std::chrono::milliseconds(2 + 7 * round));
        if (rank == round) tutti_abort(comm);
      });
      std::vector<float> data(size_t{1} << (8 * round));
      for (tutti_status status = TUTTI_OK; status != TUTTI_ERR_ABORTED;) {
        tutti_request* request = nullptr;
        status = tutti_iallreduce(comm, data.data(), data.data(), data.size(), TUTTI_FLOAT32, TUTTI_SUM, &request);
        if (status == TUTTI_OK) status = tutti_wait(request);
        tutti_request_free(request);
        ASSERT_THAT(status, testing::AnyOf(TUTTI_OK, TUTTI_ERR_ABORTED)) << tutti_last_error();
      }
      ASSERT_EQ(tutti_shrink(comm, &ranks.comm(rank)), TUTTI_OK) << tutti_last_error();
      aborter.join();
      tutti_destroy(std::exchange(comm, ranks.comm(rank)));
      EXPECT_EQ(tutti_size(comm), 4);
    }
    EXPECT_EQ(Trial(comm, {Call::allreduce, 1000}).run(), "");
  });
}

TEST_P(Calls, ReproducibleModeFollowsOneOrder) {
  for (const int size : {3, 6, 7}) {
    for (const std::string algorithm : {"one_shot", "radix", "two_shot", "halving",
                                        "tree,reduce:tree,scan:chain,exscan:chain", "ring,reduce_scatter:ring"}) {
      world(size, "TUTTI_REPRODUCIBLE=1;TUTTI_CHUNK=4k;TUTTI_ALGORITHM=allreduce:" + algorithm)
          .run([&](tutti_comm* comm, int /*rank*/) {
            for (const Call call : {Call::allreduce, Call::reduce, Call::reduce_scatter, Call::scan, Call::exscan})
              for (const size_t count : {7, 20000})
                for (const tutti_dtype dtype : {TUTTI_FLOAT32, TUTTI_BFLOAT16})
                  ASSERT_EQ(Trial(comm, {.call = call, .count = count, .dtype = dtype, .root = 1, .rough = true}).run(),
                            "");
          });
    }
  }
}

TEST_P(Calls, OpaqueElementsMayBeLargerThanAChunk) {
  world(5, "TUTTI_CHUNK=16k").run([&](tutti_comm* comm, int /*rank*/) {
    for (const Call call : kCalls) {
      for (const bool in_place : {false, true}) {
        for (const int width : {16384, 16385, 70001}) {
          const Case what{call, 3,        TUTTI_OPAQUE(width),        in_place ? kOrdered : kCommuting,
                          1,    in_place, has_parts(call) && in_place};
          ASSERT_EQ(Trial(comm, what).run(), "");
        }
      }
    }
  });
}

TEST_P(Calls, TaggedMessagesMatchByTagAndInOrder) {
  world(3, "").run([&](tutti_comm* comm, int rank) {
    const std::array<size_t, 6> counts{5, 300000, 0, 70000, 1, 9000};
    const int next = (rank + 1) % 3, previous = (rank + 2) % 3;
    std::array<std::vector<int>, 6> sent;
    std::array<tutti_request*, 6> sends{};
    for (int i = 0; i < 6; ++i) {
      sent.at(i).resize(counts.at(i));
      std::iota(sent.at(i).begin(), sent.at(i).end(), 100 * rank + i);
      ASSERT_EQ(tutti_isend(comm, sent.at(i).data(), counts.at(i), TUTTI_INT32, next, i % 2, &sends.at(i)), TUTTI_OK);
    }
    int sender = -1;
    while (sender < 0) ASSERT_EQ(tutti_probe(comm, 1, &sender), TUTTI_OK);
    EXPECT_EQ(sender, previous);
    for (const int i : {1, 3, 5, 0, 2, 4}) {
      std::vector<int> got(counts.at(i)), expected(counts.at(i));
      std::iota(expected.begin(), expected.end(), 100 * previous + i);
      ASSERT_EQ(tutti_recv(comm, got.data(), got.size(), TUTTI_INT32, previous, i % 2), TUTTI_OK) << tutti_last_error();
      EXPECT_TRUE(got == expected) << i;
    }
    for (tutti_request* request : sends) {
      EXPECT_EQ(tutti_wait(request), TUTTI_OK);
      tutti_request_free(request);
    }
    ASSERT_EQ(tutti_probe(comm, 1, &sender), TUTTI_OK);
    EXPECT_EQ(sender, -1);
  });
}

// Sizes that travel whole and that are announced, with this rank itself among the senders.
TEST_P(Calls, LooseReceivesTakeAnySourceTagAndSize) {
  static constexpr std::array<size_t, 4> kSizes{0, 300001, 13, 9000};
  const auto content = [](int source, size_t bytes) { return std::string(bytes, static_cast<char>('a' + source)); };
  world(3, "").run([&](tutti_comm* comm, int rank) {
    std::array<std::string, kSizes.size()> sent;
    std::array<tutti_request*, kSizes.size()> sends{};
    for (size_t tag = 0; tag < kSizes.size(); ++tag) {
      const std::string& data = sent.at(tag) = content(rank, kSizes.at(tag));
      ASSERT_EQ(rank == 1 ? tutti_isend(comm, data.data(), data.size(), TUTTI_INT8, 0, tag, &sends.at(tag))
                          : tutti_isend_bytes(comm, data.data(), data.size(), 0, tag, &sends.at(tag)),
                TUTTI_OK);
    }
    std::array<int, 3> next_tag{};
    for (size_t left = rank == 0 ? 3 * kSizes.size() : 0; left > 0; --left) {
      std::string room(400000, '-');
      tutti_envelope got{};
      ASSERT_EQ(tutti_recv_bytes(comm, room.data(), room.size(), TUTTI_ANY_SOURCE, TUTTI_ANY_TAG, &got), TUTTI_OK);
      ASSERT_EQ(got.tag, next_tag.at(got.source)++);
      ASSERT_EQ(got.bytes, kSizes.at(got.tag));
      EXPECT_TRUE(room == content(got.source, got.bytes) + std::string(room.size() - got.bytes, '-'));
    }
    for (tutti_request* send : sends) {
      EXPECT_EQ(tutti_wait(send), TUTTI_OK);
      tutti_request_free(send);
    }
  });
}

TEST_P(Calls, ReceivesMatchInTheOrderPosted) {
  world(2, "").run([](tutti_comm* comm, int rank) {
    std::array<int, 4> got{};
    std::array<tutti_request*, 4> receives{};
    tutti_irecv_bytes(comm, got.data(), 4, TUTTI_ANY_SOURCE, 7, nullptr, receives.data());
    tutti_irecv(comm, &got[1], 1, TUTTI_INT32, 1 - rank, 5, &receives[1]);
    tutti_irecv_bytes(comm, &got[2], 4, 1 - rank, TUTTI_ANY_TAG, nullptr, &receives[2]);
    tutti_irecv(comm, &got[3], 1, TUTTI_INT32, 1 - rank, 5, &receives[3]);
    for (int number = 0; const int tag : {5, 5, 7, 5})
      ASSERT_EQ(tutti_send(comm, &++number, 1, TUTTI_INT32, 1 - rank, tag), TUTTI_OK);
    for (tutti_request* receive : receives) {
      EXPECT_EQ(tutti_wait(receive), TUTTI_OK);
      tutti_request_free(receive);
    }
    EXPECT_EQ(got, (std::array{3, 1, 2, 4}));
  });
}

TEST_P(Calls, AnAlltoallvLinksOnlyRanksThatHaveDataForEachOther) {
  world(9, "").run([](tutti_comm* comm, int rank) {
    const int next = (rank + 1) % 9, previous = (rank + 8) % 9;
    std::array<size_t, 9> sent{}, expected{};
    sent.at(next) = expected.at(previous) = 1;
    int got = -1;
    ASSERT_EQ(tutti_alltoallv(comm, &rank, sent.data(), nullptr, &got, expected.data(), nullptr, TUTTI_INT32),
              TUTTI_OK);
    EXPECT_EQ(got, previous);
    EXPECT_EQ(counter(comm, "links"), 2);
  });
}

// Rank 0 sends what rank 1 does not expect, or does not send what it does; or each waits for the other.
TEST_P(Calls, EndsThatDifferAboutAnEmptyPartAreTold) {
  struct Counts {
    size_t sent, expected, expected_back = 0;
  };
  for (const Counts counts : {Counts{5, 0}, {1 << 20, 0}, {0, 5}, {0, 1 << 20}, {0, 5, 5}}) {
    world(2, "").run([&](tutti_comm* comm, int rank) {
      const std::array<size_t, 2> sent{0, rank ? 0 : counts.sent},
          expected{rank ? counts.expected : 0, rank ? 0 : counts.expected_back};
      std::vector<char> in(1 << 20), out = in;
      tutti_alltoallv(comm, in.data(), sent.data(), nullptr, out.data(), expected.data(), nullptr, TUTTI_INT8);
      tutti_barrier(comm);
      EXPECT_EQ(tutti_barrier(comm), TUTTI_ERR_MISMATCH);
      EXPECT_THAT(tutti_last_error(), testing::ContainsRegex("differ in call #1: .*alltoallv.a part of"));
    });
  }
}

// Rank 1 is inside the library, waiting on another communicator, so it takes whatever is sent to it.
TEST_P(Calls, ARootCannotRunFarAheadOfASlowRank) {
  for (const size_t bytes : {8, 100000}) {
    std::atomic<size_t> finished{0};
    constexpr size_t kSmallCalls = 5000;
    world(2, "").run([&](tutti_comm* comm, int rank) {
      tutti_comm* other = nullptr;
      ASSERT_EQ(tutti_dup(comm, &other), TUTTI_OK);
      if (rank == 1) {
        int sender = 0;
        for (size_t seen = 1, still = 0; still < 2000; std::this_thread::yield()) {
          tutti_probe(other, 0, &sender);
          still = std::exchange(seen, finished.load()) == finished ? still + (seen > 0) : 0;
        }
        EXPECT_LT(finished * (bytes + 256), 1 << 20);
      }
      std::vector<char> data(bytes);
      for (size_t call = 0; call < (bytes > 8 ? 50 : kSmallCalls); ++call) {
        if (rank == 0) data.back() = static_cast<char>(call);
        ASSERT_EQ(tutti_broadcast(comm, data.data(), bytes, TUTTI_INT8, 0), TUTTI_OK) << tutti_last_error();
        ASSERT_EQ(data.back(), static_cast<char>(call));
        finished += rank == 0;
      }
      tutti_destroy(other);
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Calls,
                         testing::Values(Placement{"shm", "TUTTI_TRANSPORT=shm", "aaaaaaaaa"},
                                         Placement{"tcp", "TUTTI_TRANSPORT=tcp", "aaaaaaaaa"},
                                         Placement{"mixed", "", "abbaacbca"}),
                         [](const auto& info) { return info.param.name; });

TEST(Rounding, SixteenBitFloatsAreRoundedOnce) {
  for (const std::string algorithm :
       {"one_shot", "radix", "two_shot", "circulant", "ring", "halving", "tree", "leaders", "hierarchical",
        "host_pairs", "host_ring", "host_halving", "host_runs"}) {
    World(8, "TUTTI_ALGORITHM=allreduce:" + algorithm, on_hosts("aaabbbcc")).run([&](tutti_comm* comm, int rank) {
      std::vector<uint16_t> data(50, from_double(rank == 0 ? 256 : 1, TUTTI_BFLOAT16));
      ASSERT_EQ(tutti_allreduce(comm, data.data(), data.data(), data.size(), TUTTI_BFLOAT16, TUTTI_SUM), TUTTI_OK);
      EXPECT_EQ(tutti_last_algorithm(comm), algorithm);
      EXPECT_EQ(data, std::vector<uint16_t>(50, from_double(264, TUTTI_BFLOAT16)));
      data.assign(50, from_double(60000, TUTTI_FLOAT16));
      ASSERT_EQ(tutti_allreduce(comm, data.data(), data.data(), data.size(), TUTTI_FLOAT16, TUTTI_AVG), TUTTI_OK);
      EXPECT_EQ(data, std::vector<uint16_t>(50, from_double(60000, TUTTI_FLOAT16)));
    });
  }
}

// With no TUTTI_CHUNK, a block on the network is several messages in shared memory.
TEST(AcrossHosts, EveryAlgorithmIsRightInLanesAndSlices) {
  for (const auto& algorithm : tutti::plan::all_algorithms()) {
    if (!is_for_hosts(algorithm) || algorithm.kind == tutti::plan::Collective::barrier) continue;
    const std::string forced = std::string(name(algorithm.kind)) + ":" + algorithm.name;
    World(7, "TUTTI_ALGORITHM=" + forced, on_hosts("abcabca")).run([&](tutti_comm* comm, int /*rank*/) {
      const auto call = static_cast<Call>(algorithm.kind);
      const size_t large = std::string_view(algorithm.name).starts_with("pooled") ? 4001
                           : has_parts(call)                                      ? 150'001
                                                                                  : 900'001;
      for (uint64_t seed = 0; seed < (has_parts(call) ? 4 : 2); ++seed) {
        const Case what{call,
                        seed == 3 ? 9 : large,
                        seed == 1 ? TUTTI_BFLOAT16 : TUTTI_FLOAT32,
                        TUTTI_SUM,
                        4,
                        seed % 2 == 1,
                        seed >= 2,
                        Memory::mixed,
                        seed};
        ASSERT_EQ(Trial(comm, what).run(), "") << forced;
      }
    });
  }
}

// Some plans send a result that they do not store.
TEST(AcrossHosts, EveryAlgorithmTakesAUserFunction) {
  for (const auto& algorithm : tutti::plan::all_algorithms()) {
    const auto call = static_cast<Call>(algorithm.kind);
    if (!tutti::plan::Call{.kind = algorithm.kind}.reduces()) continue;
    const std::string forced = std::string(name(algorithm.kind)) + ":" + algorithm.name;
    World(5, "TUTTI_CHUNK=4k;TUTTI_ALGORITHM=" + forced, on_hosts("aabbc")).run([&](tutti_comm* comm, int /*rank*/) {
      for (const size_t count : {1, 2001})
        ASSERT_EQ(Trial(comm, {call, count, TUTTI_OPAQUE(12), kCommuting}).run(), "") << forced;
    });
  }
}

// The count picks the algorithm, so rank 2 waits for a part that rank 3 has sent straight to the root.
TEST(AcrossHosts, AShortPartThatChangesThePlanIsAMismatch) {
  World(4, "TUTTI_STALL_WARNING=300ms;TUTTI_TIMEOUT=20s", on_hosts("aabb")).run([](tutti_comm* comm, int rank) {
    constexpr size_t kCount = 30000;
    std::vector<int> in(kCount), out(4 * kCount);
    tutti_accept_short_parts(comm, nullptr);
    tutti_gather(comm, in.data(), out.data(), rank == 2 ? 1 : kCount, TUTTI_INT32, 0);
    EXPECT_EQ(tutti_barrier(comm), TUTTI_ERR_MISMATCH) << tutti_last_error();
  });
}

TEST(SharedMemory, AllocatedBuffersAreReducedWithoutACopy) {
  World(3).run([](tutti_comm* comm, int /*rank*/) {
    for (const bool in_place : {false, true})
      ASSERT_EQ(Trial(comm, {.count = 1 << 20, .in_place = in_place, .memory = Memory::allocated}).run(), "");
    EXPECT_EQ(counter(comm, "bytes_copied"), 0);
    ASSERT_EQ(Trial(comm, {.count = 1 << 20, .memory = Memory::plain}).run(), "");
    EXPECT_GT(counter(comm, "bytes_copied"), 1 << 22);
  });
}

TEST(SharedMemory, AnAllreduceOnSharedBuffersIsOneMessageAtEachEnd) {
  World(2).run([](tutti_comm* comm, int /*rank*/) {
    const auto notes_of_a_call = [&] {
      const uint64_t before = counter(comm, "control_messages");
      EXPECT_EQ(Trial(comm, {.count = 1 << 14, .memory = Memory::allocated}).run(), "");
      return counter(comm, "control_messages") - before;
    };
    notes_of_a_call();
    for (int call = 0; call < 50; ++call) EXPECT_EQ(notes_of_a_call(), 2);
  });
}

// One that never has to wait ends without a request, and must leave nothing behind for the next.
TEST(SharedMemory, WarmCallsOfOneLargeBlockAreRight) {
  World(2).run([](tutti_comm* comm, int rank) {
    std::vector<int> in(1 << 13), out = in;
    for (int call = 0; call < 2000; ++call) {
      in.front() = in.back() = call + rank;
      ASSERT_EQ(tutti_allreduce(comm, in.data(), out.data(), in.size(), TUTTI_INT32, TUTTI_SUM), TUTTI_OK);
      ASSERT_EQ(std::pair(out.front(), out.back()), std::pair(2 * call + 1, 2 * call + 1));
    }
  });
}

TEST(SharedMemory, LargeExchangesAreReadByTheKernelAsTheSettingSays) {
  int probe = 0;
  if (const iovec word{&probe, sizeof probe}; process_vm_readv(getpid(), &word, 1, &word, 1, 0) < 0)
    GTEST_SKIP() << "the kernel denies cross-memory attach";
  for (const bool attaches : {true, false}) {
    World(2, attaches ? "TUTTI_ATTACH=1" : "TUTTI_ATTACH=0").run([&](tutti_comm* comm, int /*rank*/) {
      const auto copied = [&](Call call) {
        const uint64_t before = counter(comm, "bytes_copied");
        EXPECT_EQ(Trial(comm, {.call = call, .count = 1 << 18, .memory = Memory::plain}).run(), "");
        return counter(comm, "bytes_copied") - before;
      };
      copied(Call::alltoall), copied(Call::alltoall);
      EXPECT_EQ(copied(Call::alltoall), attaches ? 0 : 2 << 20);
      EXPECT_EQ(copied(Call::scatter), attaches ? 0 : 1 << 20);
    });
  }
  World(2).run([](tutti_comm* comm, int /*rank*/) {
    for (int call = 0; call < 20; ++call)
      EXPECT_EQ(Trial(comm, {.call = Call::alltoall, .count = 1 << 16, .memory = Memory::plain}).run(), "");
    EXPECT_EQ(counter(comm, "bytes_copied"), 18 << 19) << "two of them are trials";
  });
}

TEST(SharedMemory, ABroadcastIsWrittenOnceForAllChildren) {
  World(8, "TUTTI_ALGORITHM=broadcast:knomial;TUTTI_RADIX=8").run([](tutti_comm* comm, int /*rank*/) {
    ASSERT_EQ(Trial(comm, {.call = Call::broadcast, .count = 1 << 20, .memory = Memory::plain}).run(), "");
    EXPECT_EQ(counter(comm, "bytes_copied"), 4 << 20);
  });
}

// The aborted call has a buffer in the busy rank's reach, and so that rank must confirm.
TEST(SharedMemory, ARankInALongUserFunctionConfirmsAnAbortElsewhere) {
  struct Flags {
    std::atomic<bool> busy, aborted, in_time;
  } flags{};
  const auto slow = [](const void*, void*, size_t, tutti_dtype, void* context) {
    auto& [busy, aborted, in_time] = *static_cast<Flags*>(context);
    busy = true;
    for (int turn = 0; turn < 10000 && !aborted; ++turn) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    in_time = aborted.load();
  };
  tutti_op op{};
  ASSERT_EQ(tutti_op_create(slow, &flags, &op), TUTTI_OK);
  World(2).run([&](tutti_comm* comm, int rank) {
    constexpr size_t kBytes = 4 << 20;
    tutti_comm* other = nullptr;
    void* buffer = nullptr;
    tutti_request* request = nullptr;
    int value = 1;
    ASSERT_EQ(tutti_dup(comm, &other), TUTTI_OK);
    ASSERT_EQ(tutti_alloc(kBytes, &buffer), TUTTI_OK);
    if (rank == 1) {
      EXPECT_EQ(tutti_reduce(comm, &value, &value, 1, TUTTI_INT32, op, 1), TUTTI_OK) << tutti_last_error();
    } else {
      EXPECT_EQ(tutti_iallreduce(other, buffer, buffer, kBytes, TUTTI_UINT8, TUTTI_SUM, &request), TUTTI_OK);
      EXPECT_EQ(tutti_reduce(comm, &value, nullptr, 1, TUTTI_INT32, op, 1), TUTTI_OK);
      while (!flags.busy) tutti_progress(comm);
      tutti_abort(other);
      EXPECT_EQ(tutti_wait(request), TUTTI_ERR_ABORTED);
      tutti_request_free(request);
      flags.aborted = true;
    }
    EXPECT_EQ(tutti_barrier(comm), TUTTI_OK) << tutti_last_error();
    tutti_free(buffer);
    tutti_destroy(other);
  });
  EXPECT_TRUE(flags.in_time);
  tutti_op_destroy(op);
}

// Ranks 4 and up hold all of rank 0's pool, and stay outside the library until it has reached the last rank.
TEST(SharedMemory, PeersThatHoldEverySlotDoNotBlockAnother) {
  constexpr int kLast = 9, kEach = 16;
  std::latch reached(1);
  World(kLast + 1).run([&](tutti_comm* comm, int rank) {
    std::vector<int> data(500);
    for (int peer = 4; peer <= kLast; ++peer) {
      if (rank == peer && rank != kLast) reached.wait();
      for (int number = 0; number < kEach * (peer == kLast ? 10 : 1) && (rank == 0 || rank == peer); ++number) {
        if (peer == kLast - 1 && number > 0) break;
        data.back() = rank == 0 ? 1000 * peer + number : -1;
        ASSERT_EQ(rank == 0 ? tutti_send(comm, data.data(), data.size(), TUTTI_INT32, peer, 0)
                            : tutti_recv(comm, data.data(), data.size(), TUTTI_INT32, 0, 0),
                  TUTTI_OK);
        ASSERT_EQ(data.back(), 1000 * peer + number);
      }
    }
    if (rank == kLast) reached.count_down();
  });
}

TEST(Scale, ABigHostNeedsNoDescriptorForALink) {
  static constexpr int kSize = 40;
  const auto descriptors = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); };
  World world(kSize);
  const auto before = descriptors();
  world.run([](tutti_comm* comm, int /*rank*/) {
    ASSERT_EQ(Trial(comm, {.call = Call::alltoall, .count = 1000, .memory = Memory::plain}).run(), "");
    EXPECT_EQ(counter(comm, "links"), kSize - 1);
  });
  EXPECT_LT(descriptors() - before, kSize * (kSize - 1) / 2);  // a slow machine's ranks may have asked after each other
  world.run([](tutti_comm* comm, int /*rank*/) {
    std::mt19937_64 random(1);
    for (int round = 0; round < 20; ++round) ASSERT_EQ(Trial(comm, random_case(random, kSize, 1 << 16)).run(), "");
  });
}

TEST(Scale, LargeJobsHoldFewLinks) {
  static constexpr int kSize = 48;
  World(kSize, "TUTTI_TRANSPORT=tcp").run([](tutti_comm* comm, int /*rank*/) {
    for (const Call call : {Call::barrier, Call::broadcast, Call::allreduce})
      for (const size_t count : {2, 200000})
        ASSERT_EQ(Trial(comm, {.call = call, .count = count, .memory = Memory::plain}).run(), "");
    EXPECT_LE(counter(comm, "links"), 5 * tutti::plan::ceil_log(kSize));
  });
}

// Needs 5 GiB: run it with --gtest_also_run_disabled_tests.
TEST(Scale, DISABLED_MoreThan2To31Elements) {
  static constexpr size_t kCount = (size_t{1} << 31) + 12345;
  World(2).run([](tutti_comm* comm, int rank) {
    std::vector<uint8_t> data(kCount);
    for (size_t i = 0; i < kCount; ++i) data[i] = i % 251 + rank;
    ASSERT_EQ(tutti_allreduce(comm, data.data(), data.data(), kCount, TUTTI_UINT8, TUTTI_SUM), TUTTI_OK);
    if (rank == 0) std::ranges::fill(data, 0);
    ASSERT_EQ(tutti_broadcast(comm, data.data(), kCount, TUTTI_UINT8, 1), TUTTI_OK);
    size_t right = 0;
    for (size_t i = 0; i < kCount; ++i) right += data[i] == static_cast<uint8_t>(i % 251 * 2 + 1);
    EXPECT_EQ(right, kCount);
  });
}

}  // namespace
