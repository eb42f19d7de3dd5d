// What a program has many of must not cost memory beyond the stated budget, nor end zero copy. Ranks are threads, so
// the bytes are those of all of them. Times are for bench/scaling.
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <barrier>
#include <numeric>

#include "tests/engine/allocations.h"
#include "tests/verbs/strict_job.h"

namespace {

using namespace support;

constexpr int64_t kKiB = 1 << 10, kMiB = 1 << 20;
constexpr int64_t kEagerShare = 32 * kMiB;  // of a job of two ranks

class Bounds : public testing::TestWithParam<std::string> {
 protected:
  static void SetUpTestSuite() {
    const rlimit cap{2048 * kMiB, RLIM_INFINITY};
    ASSERT_EQ(setrlimit(RLIMIT_DATA, &cap), 0);
  }

  static void on_two_ranks(const std::function<void(tutti_comm*, int)>& body) {
    const auto warmed = [&](tutti_comm* comm, int rank) {
      ASSERT_EQ(Trial(comm, {.count = kMiB / 4, .memory = Memory::plain}).run(), "");
      body(comm, rank);
    };
    if (GetParam() != "verbs") return World(2, "TUTTI_TRANSPORT=" + GetParam()).run(warmed);
    StrictJob job(strict::kProfiles[0], {});
    job.fabric.set_prompt(true);
    job.in_threads(warmed);
  }

  // Once both ranks have come here, and have taken in what was sent before.
  int64_t held(tutti_comm* comm) {
    EXPECT_EQ(tutti_barrier(comm), TUTTI_OK) << tutti_last_error();
    both_.arrive_and_wait();
    const auto bytes = static_cast<int64_t>(live_bytes());
    both_.arrive_and_wait();
    return bytes;
  }

 private:
  std::barrier<> both_{2};
};

void finish(const std::vector<tutti_request*>& requests) {
  for (tutti_request* request : requests) ASSERT_EQ(tutti_request_free(request), TUTTI_OK) << tutti_last_error();
}

// Each lies among the large blocks of a collective, whose buffers it must not keep.
TEST_P(Bounds, AnUnexpectedMessageCostsAboutItsSizeAndGivesItBack) {
  on_two_ranks([&](tutti_comm* comm, int rank) {
    constexpr int64_t kMessages = 5000;
    std::vector<float> data(kMiB / 4);
    const int64_t before = held(comm);
    for (int64_t number = 0; number < kMessages; ++number) {
      if (rank == 0) tutti_send(comm, &number, 1, TUTTI_INT64, 1, 0);
      if (number % 50 == 0) tutti_allreduce(comm, data.data(), data.data(), data.size(), TUTTI_FLOAT32, TUTTI_SUM);
    }
    const int64_t holding = held(comm);
    EXPECT_LT(holding - before, kMessages * (8 + 256) + 2 * kMiB);
    for (int64_t number = 0, got = 0; rank == 1 && number < kMessages; ++number) {
      ASSERT_EQ(tutti_recv(comm, &got, 1, TUTTI_INT64, 0, 0), TUTTI_OK);
      ASSERT_EQ(got, number);
    }
    EXPECT_GT(holding - held(comm), kMessages * 100);
  });
}

// The sends are three times the budget, and the last is received first.
TEST_P(Bounds, OneEagerBudgetServesAllTagsAndCommunicators) {
  on_two_ranks([&](tutti_comm* comm, int rank) {
    constexpr int kBytes = 12 * kKiB, kMessages = 3 * kEagerShare / kBytes;
    std::array<tutti_comm*, 4> copies{};
    for (tutti_comm*& copy : copies) tutti_dup(comm, &copy);
    std::vector<int> data(kBytes / 4 + kMessages);
    std::iota(data.begin(), data.end(), 0);
    std::vector<tutti_request*> sends(rank == 0 ? kMessages : 0);
    const int64_t before = held(comm);
    for (int tag = 0; tutti_request * &send : sends)
      tutti_isend(copies.at(tag % 4), &data[tag], kBytes, TUTTI_UINT8, 1, tag, &send), ++tag;
    if (rank == 0) tutti_send(comm, nullptr, 0, TUTTI_UINT8, 1, 0);
    if (rank == 1) tutti_recv(comm, nullptr, 0, TUTTI_UINT8, 0, 0);
    const int64_t requests = kMessages * 2 * kKiB;
    const int64_t unacknowledged = GetParam() == "tcp" ? 2 * 4 * kMiB : 0;  // twice the kernel's largest send buffer
    EXPECT_LT(held(comm) - before, kEagerShare + requests + unacknowledged);
    for (int tag = kMessages - 1; rank == 1 && tag >= 0; --tag) {
      ASSERT_EQ(tutti_recv(copies.at(tag % 4), data.data(), kBytes, TUTTI_UINT8, 0, tag), TUTTI_OK);
      ASSERT_EQ(data[5], tag + 5);
    }
    finish(sends);
    EXPECT_LT(held(comm) - before, 4 * kMiB);
    for (tutti_comm* copy : copies) tutti_destroy(copy);
  });
}

TEST_P(Bounds, TagsAndCommunicatorsThatAreGoneCostNothing) {
  on_two_ranks([&](tutti_comm* comm, int rank) {
    const auto steps = [&](int first, int last) {
      const std::array both{0, 1};
      for (int step = first; step < last; ++step) {
        tutti_comm* pair = comm;
        ASSERT_EQ(step % 2 ? tutti_subset(comm, both.data(), 2, 0, &pair) : TUTTI_OK, TUTTI_OK);
        int got = 0;
        ASSERT_EQ(tutti_send(pair, &step, 1, TUTTI_INT32, 1 - rank, step), TUTTI_OK);
        ASSERT_EQ(tutti_recv(pair, &got, 1, TUTTI_INT32, 1 - rank, step), TUTTI_OK);
        ASSERT_EQ(got, step);
        if (pair != comm) tutti_destroy(pair);
      }
    };
    steps(0, 100);
    const int64_t before = held(comm);
    steps(100, 3100);
    EXPECT_LT(held(comm) - before, 24 * kKiB);
  });
}

TEST_P(Bounds, ThousandsOfRequestsMayBeOutstanding) {
  on_two_ranks([&](tutti_comm* comm, int rank) {
    constexpr int kRequests = 10000;
    std::vector<int> data(kRequests);
    std::iota(data.begin(), data.end(), rank);
    std::vector<tutti_request*> requests(kRequests);
    const int64_t before = held(comm);
    for (int index = 0; index < kRequests; ++index)
      tutti_iallreduce(comm, &data[index], &data[index], 1, TUTTI_INT32, TUTTI_SUM, &requests[index]);
    finish(requests);
    for (int index = 0; index < kRequests; ++index) ASSERT_EQ(data[index], 2 * index + 1);
    EXPECT_LT(held(comm) - before, 6 * kMiB);
  });
}

// More calls than there are tickets for windows.
TEST_P(Bounds, APendingReceiveNeverEndsZeroCopy) {
  on_two_ranks([&](tutti_comm* comm, int rank) {
    constexpr size_t kBytes = 64 * kKiB;
    const Buffer box(kBytes, Memory::allocated, 0), in(4 * kBytes, Memory::allocated, 0),
        out(4 * kBytes, Memory::allocated, 0);
    tutti_request* receive = nullptr;
    if (rank == 1) tutti_irecv(comm, box.data(), kBytes, TUTTI_UINT8, 0, 0, &receive);
    const auto copied_by = [&](int calls) {
      const uint64_t before = counter(comm, "bytes_copied");
      for (int call = 0; call < calls; ++call)
        EXPECT_EQ(tutti_allreduce(comm, in.data(), out.data(), kBytes, TUTTI_INT32, TUTTI_MAX), TUTTI_OK);
      return counter(comm, "bytes_copied") - before;
    };
    copied_by(1100);
    EXPECT_LT(copied_by(20), GetParam() == "tcp" ? 81 * kBytes : kBytes);
    if (rank == 0) tutti_send(comm, box.data(), kBytes, TUTTI_UINT8, 1, 0);
    finish({receive});
  });
}

INSTANTIATE_TEST_SUITE_P(, Bounds, testing::Values("shm", "tcp", "verbs"), [](const auto& info) { return info.param; });

TEST(WarmCalls, OfHundredsOfSizesAllocateNothing) {
  World(1).run([](tutti_comm* comm, int /*rank*/) {
    std::vector<float> in(500), out = in;
    const auto allocations_of_a_cycle = [&] {
      const uint64_t before = allocations();
      for (size_t count = 1; count <= in.size(); ++count)
        EXPECT_EQ(tutti_allreduce(comm, in.data(), out.data(), count, TUTTI_FLOAT32, TUTTI_SUM), TUTTI_OK);
      return allocations() - before;
    };
    EXPECT_GT(allocations_of_a_cycle(), in.size());
    EXPECT_EQ(allocations_of_a_cycle(), 0);
  });
}

}  // namespace
