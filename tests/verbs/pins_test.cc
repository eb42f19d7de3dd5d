// Ordinary buffers are pinned while their pages stay as they are, and pins keep within the limit.
#include <sys/shm.h>

#include <csignal>

#include "lib/memory/registration_cache.h"
#include "tests/verbs/checked_job.h"
#include "tests/verbs/page_changes.h"

namespace support {
namespace {

namespace core = tutti::core;

constexpr size_t kMebibyte = 1 << 20;
const std::string kByDefault = "TUTTI_VERBS_PIN_BUFFERS=default", kPinning = "TUTTI_VERBS_PIN_BUFFERS=1";

// Memory for each rank of a job.
class Buffers {
 public:
  Buffers(const StrictJob& job, size_t bytes, int kind = MAP_PRIVATE) : job_(job), bytes_(bytes) {
    for (int rank = 0; rank < job.world->size(); ++rank)
      all_.push_back(static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS, -1, 0)));
  }
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;
  // The addresses stay taken, since the cache remembers how pins have fared at each.
  ~Buffers() {
    for (char* buffer : all_)
      std::ignore = mmap(buffer, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  }

  std::vector<char*>& all() { return all_; }
  char* of(int rank) const { return all_[rank]; }
  // Gives the bytes that the last of so many broadcasts copied.
  double copied_by(int calls, size_t offset = 0) const {
    std::optional<Tally> tally;
    for (int call = 0; call < calls; ++call) {
      tally.emplace(job_);
      all_[0][bytes_ / 2] = static_cast<char>(++all_[0][offset]);
      job_.in_threads([&](tutti_comm* comm, int rank) {
        EXPECT_EQ(tutti_broadcast(comm, all_[rank] + offset, bytes_ - 2 * offset, TUTTI_UINT8, 0), TUTTI_OK);
      });
      EXPECT_EQ(all_.back()[bytes_ / 2], all_[0][offset]);
    }
    return (*tally)["bytes_copied"];
  }

 private:
  const StrictJob& job_;
  size_t bytes_;
  std::vector<char*> all_;
};

class OrdinaryBuffers : public testing::Test {
  void SetUp() override {
    if (syscall(SYS_userfaultfd, -1) != -1 || errno != EINVAL) GTEST_SKIP() << "there is no userfaultfd";
  }
};

TEST_F(OrdinaryBuffers, AreCopiedOnceAndThenNoMore) {
  CheckedJob job(strict::kProfiles[0], {.ranks = 4, .settings = kPinning});
  const Buffers buffers(job, kMebibyte);
  EXPECT_GE(buffers.copied_by(1), 3 * kMebibyte);
  EXPECT_EQ(buffers.copied_by(1), 0);
  EXPECT_EQ(buffers.copied_by(1, 4096), 0) << "a part of one";
}

TEST_F(OrdinaryBuffers, AreCopiedWhereTheirPagesCouldChangeUnseen) {
  {
    CheckedJob job(strict::kProfiles[0], {.settings = kPinning});
    EXPECT_GT(Buffers(job, kMebibyte, MAP_SHARED).copied_by(4), 0);
  }
  CheckedJob job(strict::kProfiles[0], {.settings = "TUTTI_VERBS_PIN_BUFFERS=0"});
  EXPECT_GT(Buffers(job, kMebibyte).copied_by(4), 0);
}

// Rank 0 gathers parts whose lengths change from call to call, `gap` bytes apart.
double copied_by_gatherv(const StrictJob& job, const Buffers& buffers, size_t part, size_t gap) {
  const Tally tally(job);
  const std::array<size_t, 2> counts{0, part}, offsets{0, gap};
  std::fill_n(buffers.of(1), part, static_cast<char>(part));
  job.in_threads([&](tutti_comm* comm, int rank) {
    char* const data = buffers.of(rank);
    EXPECT_EQ(tutti_gatherv(comm, rank ? data : nullptr, counts.at(rank), data, counts.data(), offsets.data(),
                            TUTTI_UINT8, 0),
              TUTTI_OK);
  });
  EXPECT_EQ(std::count(buffers.of(0) + gap, buffers.of(0) + gap + part, static_cast<char>(part)), part);
  return tally["bytes_copied"];
}

TEST_F(OrdinaryBuffers, OfAVFormAreCopiedOnlyIfTheyHaveGaps) {
  CheckedJob job(strict::kProfiles[0], {.settings = kPinning});
  const Buffers dense(job, kMebibyte), gapped(job, kMebibyte);
  for (size_t call = 0; call < 4; ++call) {
    EXPECT_EQ(copied_by_gatherv(job, dense, kMebibyte - 1 - call, 0) > 0, call == 0);
    EXPECT_GT(copied_by_gatherv(job, gapped, kMebibyte / 2 + 1, 4096), 0);
  }
}

TEST_F(OrdinaryBuffers, ThatKeepGrowingAreSeldomPinned) {
  CheckedJob job(strict::kProfiles[0], {.settings = kPinning});
  const Buffers buffers(job, kMebibyte);
  int uncopied = 0;
  for (size_t call = 1; call <= 64; ++call) {
    const Tally tally(job);
    job.in_threads([&](tutti_comm* comm, int rank) {
      EXPECT_EQ(tutti_broadcast(comm, buffers.of(rank), kMebibyte / 2 + call, TUTTI_UINT8, 0), TUTTI_OK);
    });
    uncopied += tally["bytes_copied"] == 0;
  }
  EXPECT_THAT(uncopied, testing::AllOf(testing::Ge(1), testing::Le(8)));
}

std::vector<strict::HostSpec> hosts_that_page_on_demand(bool refuse_prefetches, uint32_t vendor = 0x2c9) {
  std::vector hosts{strict::roce_host(0, 2), strict::roce_host(1, 2)};
  for (strict::HostSpec& host : hosts)
    for (strict::CardSpec& card : host.cards)
      card.pages_on_demand = true, card.refuses_prefetches = refuse_prefetches, card.vendor = vendor;
  return hosts;
}

TEST(OnDemandPaging, ServesLargeBuffersThatCannotBeWatchedWithNoPinAndNoFault) {
  CheckedJob job(strict::kProfiles[0], {.settings = kByDefault, .hosts = hosts_that_page_on_demand(false)});
  EXPECT_GT(Buffers(job, kMebibyte / 2, MAP_SHARED).copied_by(4), 0);
  const Buffers buffers(job, 2 * kMebibyte, MAP_SHARED);
  EXPECT_GT(buffers.copied_by(1), 0);
  const uint64_t pinned = job.fabric.pinned(1);
  for (int call = 0; call < 4; ++call) {
    EXPECT_EQ(buffers.copied_by(1), 0);
    job.fabric.pages_changed(buffers.of(call % 2) + kMebibyte, 4096);
  }
  EXPECT_EQ(job.fabric.pinned(1), pinned);
}

TEST(OnDemandPaging, GivesWayToCopyingWhereThePagesCannotBeFetched) {
  CheckedJob job(strict::kProfiles[0], {.settings = kByDefault, .hosts = hosts_that_page_on_demand(true)});
  EXPECT_GT(Buffers(job, 2 * kMebibyte, MAP_SHARED).copied_by(4), 0);
}

TEST(OnDemandPaging, IsNotUsedOnSoftRoce) {
  CheckedJob job(strict::kProfiles[0], {.settings = kByDefault, .hosts = hosts_that_page_on_demand(false, 0xffffff)});
  EXPECT_GT(Buffers(job, 2 * kMebibyte, MAP_SHARED).copied_by(4), 0);
}

TEST_F(OrdinaryBuffers, ArePinnedByDefaultUnlessGuardRegionsCouldReplaceTheirPages) {
  constexpr int kGuardInstall = 102, kGuardRemove = 103;
  CheckedJob job(strict::kProfiles[0], {.settings = kByDefault});
  const Buffers buffers(job, kMebibyte);
  const bool pinned = buffers.copied_by(2) == 0;
  char* const page = buffers.of(1) + kMebibyte / 2;
  const bool replaced = madvise(page, 1, kGuardInstall) == 0 && madvise(page, 1, kGuardRemove) == 0;
  EXPECT_NE(pinned, replaced);
}

// It sends no event.
void attach_over(CheckedJob& job, char* pages, size_t bytes) {
  const int segment = shmget(IPC_PRIVATE, bytes, 0600);
  EXPECT_EQ(shmat(segment, pages, SHM_REMAP), pages);
  shmctl(segment, IPC_RMID, nullptr);
  job.fabric.pages_changed(pages, bytes);
}

TEST_F(OrdinaryBuffers, LoseTheirPinToASharedSegmentInTheirMiddle) {
  CheckedJob job(strict::kProfiles[0], {.settings = kPinning});
  const Buffers buffers(job, kMebibyte);
  ASSERT_EQ(buffers.copied_by(3), 0);
  attach_over(job, buffers.of(1) + kMebibyte / 2, getpagesize());
  EXPECT_GT(buffers.copied_by(1), 0);
}

TEST_F(OrdinaryBuffers, LoseTheirPinToASharedSegmentThatHasGoneAgain) {
  CheckedJob job(strict::kProfiles[0], {.settings = kPinning});
  const Buffers buffers(job, 2 * kMebibyte);
  const auto broadcast = [&](size_t offset) {
    for (int call = 0; call < 3; ++call)
      job.in_threads([&](tutti_comm* comm, int rank) {
        EXPECT_EQ(tutti_broadcast(comm, buffers.of(rank) + offset, kMebibyte, TUTTI_UINT8, 0), TUTTI_OK);
      });
  };
  broadcast(0);
  attach_over(job, buffers.of(1), 2 * kMebibyte);
  ASSERT_EQ(shmdt(buffers.of(1)), 0);
  ASSERT_EQ(mmap(buffers.of(1), 2 * kMebibyte, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            buffers.of(1));
  broadcast(kMebibyte);
  broadcast(0);
}

TEST_F(OrdinaryBuffers, LoseTheirPinToWatchedPagesThatMoveWhereASharedSegmentWas) {
  CheckedJob job(strict::kProfiles[0], {.settings = kPinning});
  const Buffers buffers(job, kMebibyte), others(job, kMebibyte);
  ASSERT_EQ(buffers.copied_by(3) + others.copied_by(3), 0);
  attach_over(job, buffers.of(1), kMebibyte);
  ASSERT_EQ(shmdt(buffers.of(1)), 0);
  ASSERT_EQ(mremap(others.of(1), kMebibyte, kMebibyte, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP, buffers.of(1)),
            buffers.of(1));
  EXPECT_GT(buffers.copied_by(1), 0);
}

TEST_F(OrdinaryBuffers, MayLieInSeveralMappings) {
  CheckedJob job(strict::kProfiles[0], {.settings = kPinning});
  const Buffers buffers(job, kMebibyte);
  for (const int rank : {0, 1}) ASSERT_EQ(madvise(buffers.of(rank) + kMebibyte / 4, kMebibyte / 2, MADV_DONTDUMP), 0);
  ASSERT_EQ(buffers.copied_by(2), 0);
  for (int call = 0; call < 4; ++call) EXPECT_EQ(buffers.copied_by(1), 0);
}

TEST_F(OrdinaryBuffers, LetASignalsHandlerDiscardTheirNeighbours) {
  constexpr size_t kBuffer = 64 << 10;
  static char* neighbour;
  static std::atomic<int> handled;
  const core::OrdinaryAccess access{.pin = true};
  auto* const pages = static_cast<std::byte*>(
      mmap(nullptr, 2 * kBuffer, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0));
  neighbour = reinterpret_cast<char*>(pages + kBuffer);
  ASSERT_TRUE(core::add_cached_buffer({pages, kBuffer}, access));
  const auto before = std::signal(SIGUSR1, [](int) { madvise(neighbour, 1, MADV_DONTNEED), ++handled; });
  std::atomic<bool> done{false};
  std::thread looking([&] {
    while (!done) EXPECT_TRUE(core::find_cached_buffer({pages, kBuffer}, access, true).region);
  });
  for (int sent = handled = 0; sent < 200; ++sent)
    for (pthread_kill(looking.native_handle(), SIGUSR1); handled == sent;) usleep(20);
  done = true;
  looking.join();
  std::ignore = std::signal(SIGUSR1, before);
  munmap(pages, 2 * kBuffer);
}

TEST_F(OrdinaryBuffers, NeverHaveAStalePin) {
  CheckedJob job(strict::kProfiles[0], {.ranks = 3, .cards = 2, .settings = kPinning});
  std::atomic<int> uncopied{0};
  for (uint64_t seed = 0; seed < 5; ++seed)
    job.in_threads([&](tutti_comm* comm, int /*rank*/) {
      const auto changed = [&](const void* pages, size_t bytes) { job.fabric.pages_changed(pages, bytes); };
      EXPECT_NO_THROW(uncopied += ChangingPages(comm, seed, changed).run(40)) << "seed " << seed;
    });
  EXPECT_GT(uncopied, 100);
}

TEST_F(OrdinaryBuffers, ServeRandomCalls) {
  CheckedJob job(strict::kProfiles[2], {.ranks = 3, .settings = kPinning});
  job.connect_all();
  for (uint64_t seed = 0; seed < 40; ++seed) {
    std::vector calls = random_calls(seed / 4, 3);
    for (Case& call : calls) call.memory = Memory::plain;
    ASSERT_THAT(job.run(calls, seed), testing::IsEmpty()) << "seed " << seed;
  }
}

TEST_F(OrdinaryBuffers, CanBeRemappedWholeAndAreUnpinnedWithNoCall) {
  CheckedJob job(strict::kProfiles[0], {.settings = kPinning});
  Buffers buffers(job, 8 * kMebibyte);
  ASSERT_EQ(buffers.copied_by(2, kMebibyte), 0);
  const uint64_t pinned = job.fabric.pinned(0);
  void* const place = mmap(nullptr, 8 * kMebibyte, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_EQ(mremap(buffers.all()[0], 8 * kMebibyte, 8 * kMebibyte, MREMAP_MAYMOVE | MREMAP_FIXED, place), place);
  buffers.all()[0] = static_cast<char*>(place);
  for (int turn = 0; job.fabric.pinned(0) == pinned && turn < 20000; ++turn) usleep(1000);
  EXPECT_EQ(job.fabric.pinned(0), pinned - 6 * kMebibyte);
}

TEST_F(OrdinaryBuffers, TakeHalfOfALimitAndGiveWayToRegisteredOnes) {
  CheckedJob job(strict::kProfiles[0], {.locked_limit = 24 * kMebibyte, .settings = kPinning + ";TUTTI_LOG=warn"});
  testing::internal::CaptureStderr();
  EXPECT_GT(Buffers(job, 13 * kMebibyte).copied_by(3), 0);
  const Buffers ordinary(job, 6 * kMebibyte);
  EXPECT_EQ(ordinary.copied_by(2), 0);
  const Tally tally(job);
  EXPECT_THAT(job.run({{.count = 4 << 20, .in_place = true, .memory = Memory::registered}}, 0), testing::IsEmpty());
  EXPECT_EQ(tally["bytes_copied"], 0);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

// With the regions of tutti_register.
struct RegisteredBuffers : Buffers {
  RegisteredBuffers(const StrictJob& job, size_t bytes) : Buffers(job, bytes) {
    for (char* buffer : all()) EXPECT_EQ(tutti_register(buffer, bytes, &regions.emplace_back()), TUTTI_OK);
  }
  ~RegisteredBuffers() { std::ranges::for_each(regions, tutti_deregister); }
  std::vector<tutti_region*> regions;
};

TEST(Pins, OneThatFailedIsTriedAgainOnceThereIsRoom) {
  CheckedJob job(strict::kProfiles[0], {.locked_limit = 16 * kMebibyte});
  std::optional<RegisteredBuffers> first(std::in_place, job, 8 * kMebibyte);
  const RegisteredBuffers second(job, 8 * kMebibyte);
  EXPECT_EQ(first->copied_by(1), 0);
  EXPECT_GT(second.copied_by(1), 0);
  first.reset();
  EXPECT_EQ(second.copied_by(1), 0);
}

TEST(Pins, PrivateMemoryHasNoneWhereAForkCouldCorruptIt) {
  std::vector hosts{strict::roce_host(0), strict::roce_host(1)};
  for (strict::HostSpec& host : hosts) host.forks_safely = false;
  CheckedJob job(strict::kProfiles[0], {.settings = kPinning, .hosts = hosts});
  EXPECT_GT(RegisteredBuffers(job, kMebibyte).copied_by(1), 0);
  EXPECT_GT(Buffers(job, kMebibyte).copied_by(4), 0);
  const Tally tally(job);
  EXPECT_THAT(job.run({{.count = 1 << 18, .in_place = true, .memory = Memory::allocated}}, 0), testing::IsEmpty());
  EXPECT_EQ(tally["bytes_copied"], 0);
}

}  // namespace
}  // namespace support
