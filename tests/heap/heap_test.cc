// The heap as a program sees it. run.sh runs the suite Limits without the preload, Api and Unhooked both ways, and the
// rest under libtutti-heap.so.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "lib/heap/heap_hooks.h"
#include "lib/heap/process_memory.h"
#include "lib/memory/region.h"
#include "lib/transport/verbs/budget.h"
#include "tests/support/world.h"

namespace {

using namespace std::chrono_literals;
using support::World;

constexpr size_t kKiB = 1 << 10, kMiB = 1 << 20, kLimit = 256 * kMiB;

bool kernel_can_watch() {
  const tutti::core::Descriptor events([] { return static_cast<int>(syscall(SYS_userfaultfd, 1)); });
  uffdio_api api{UFFD_API, 1 << 12, 0};  // write protection of shared memory
  return ioctl(events.get(), UFFDIO_API, &api) == 0;
}

// Two ranks on one host, which turn the heap on. It is made to serve malloc even with no userfaultfd, as under
// Valgrind.
World& job() {
  static auto* const world = [] {
    auto* const made = new World(2, "TUTTI_HEAP_LIMIT=256M");
    if (auto* preload = static_cast<HeapHooks*>(dlsym(RTLD_DEFAULT, TUTTI_HEAP_HOOKS)); preload && !kernel_can_watch())
      preload->serves_from = 64 * kKiB;
    return made;
  }();
  return *world;
}

class Malloc : public testing::Test {
  void SetUp() override { job(); }
};
using Fork = Malloc;
using Calls = Malloc;

struct Free {
  void operator()(void* data) const { free(data); }
};
using Block = std::unique_ptr<char, Free>;
Block own(void* data) { return Block(static_cast<char*>(data)); }
Block filled(size_t bytes, char value) { return own(std::memset(malloc(bytes), value, bytes)); }

bool all_are(const char* data, size_t bytes, char value) {
  return data[0] == value && std::memcmp(data, data + 1, bytes - 1) == 0;
}

// The entry of /proc/self/smaps that holds the address.
std::string mapping_of(const void* data) {
  std::ifstream maps("/proc/self/smaps");
  std::string entry;
  for (std::string line; std::getline(maps, line);) {
    char* rest = nullptr;
    const uintptr_t first = std::strtoul(line.c_str(), &rest, 16), address = reinterpret_cast<uintptr_t>(data);
    if (*rest == '-' && !entry.empty()) break;
    if (!entry.empty() || (*rest == '-' && first <= address && address < std::strtoul(rest + 1, nullptr, 16)))
      entry += line + "\n";
  }
  return entry;
}
bool in_arena(const void* data) { return mapping_of(data).find("memfd:tutti") != std::string::npos; }

size_t bytes_after(const std::string& label, const std::string& text) {
  return std::stoul(text.substr(text.find(label) + label.size())) * kKiB;
}
size_t status(const std::string& label) {
  std::string text;
  std::getline(std::ifstream("/proc/self/status"), text, '\0');
  return bytes_after(label, text);
}

// Private pages, and the arena's whether they are mapped or not.
size_t footprint() {
  size_t bytes = status("RssAnon:");
  std::set<ino_t> seen;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    struct stat file {};
    if (read_symlink(entry).string().starts_with("/memfd:tutti") && stat(entry.path().c_str(), &file) == 0 &&
        seen.insert(file.st_ino).second)
      bytes += file.st_blocks * 512;
  }
  return bytes;
}

long page_faults() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt;
}

bool eventually(const std::function<bool()>& holds) {
  for (int look = 0; look < 400 && !holds(); ++look) std::this_thread::sleep_for(50ms);
  return holds();
}

// Runs `body` in a child once `meanwhile` has run in the parent. The wait status is 0 if it returned true.
int in_child(
    const std::function<bool()>& body, const std::function<void()>& meanwhile = [] {},
    const std::function<pid_t()>& split = fork) {
  std::array<int, 2> gate{};
  if (pipe(gate.data()) != 0) return -1;
  const pid_t child = split();
  if (child == 0) {
    close(gate[1]);
    char nothing = 0;
    _exit(read(gate[0], &nothing, 1) == 0 && body() ? 0 : 1);
  }
  meanwhile();
  close(gate[0]);
  close(gate[1]);
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

bool write_faults(volatile char* place) {
  return in_child([&] {
           std::signal(SIGSEGV, _exit);
           *place = 1;
           return true;
         }) == SIGSEGV << 8;
}

bool dumped(const void* data) { return mapping_of(data).find(" dd ") == std::string::npos; }

// For a child, which cannot undo it.
bool limit_address_space(size_t spare) {
  const rlimit limit{status("VmSize:") + spare, RLIM_INFINITY};
  return setrlimit(RLIMIT_AS, &limit) == 0;
}

template <class Function>
Function* libcs_own(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libc.so.6", RTLD_NOW), name));
}

// Whether the kernel tells the heap what is done to these pages.
bool watched(const void* data) { return mapping_of(data).find(" uw ") != std::string::npos; }

char* allocated(size_t bytes) {
  void* data = nullptr;
  EXPECT_EQ(tutti_alloc(bytes, &data), TUTTI_OK);
  return static_cast<char*>(data);
}

// From the first half of each buffer to its second. Checks the sums, and returns the bytes that the two ranks copied.
uint64_t allreduce(const std::array<void*, 2>& buffers, size_t bytes, World& world = job()) {
  std::atomic<uint64_t> copied = 0;
  world.run([&](tutti_comm* comm, int rank) {
    const size_t count = bytes / 8;
    uint32_t *const in = static_cast<uint32_t*>(buffers[rank]), *const out = in + count;
    std::iota(in, out, rank);
    const uint64_t before = support::counter(comm, "bytes_copied");
    ASSERT_EQ(tutti_allreduce(comm, in, out, count, TUTTI_UINT32, TUTTI_SUM), TUTTI_OK);
    copied += support::counter(comm, "bytes_copied") - before;
    for (uint32_t index = 0; index < count; index += 61) ASSERT_EQ(out[index], 2 * index + 1);
  });
  return copied;
}

// ---- tutti_heap_alloc ----

TEST(Api, WorksBeforeAJobAndMovesWithNoCopy) {
  const std::array blocks{tutti_heap_alloc(kMiB), tutti_heap_alloc(kMiB)};
  EXPECT_EQ(allreduce(blocks, kMiB), 0);
  for (void* block : blocks) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 64, 0);
    EXPECT_EQ(tutti_heap_free(block), 1);
  }
}

TEST(Api, DeclinesWhatIsNotForIt) {
  EXPECT_EQ(tutti_heap_alloc(100), nullptr);
  EXPECT_EQ(tutti_heap_alloc(SIZE_MAX), nullptr);
  const Block small = filled(100, 1);
  auto* large = static_cast<char*>(tutti_heap_alloc(kMiB));
  for (char* foreign : {static_cast<char*>(nullptr), small.get(), large + 64}) EXPECT_EQ(tutti_heap_free(foreign), 0);
  EXPECT_EQ(tutti_heap_free(large), 1);
  EXPECT_EQ(tutti_heap_free(large), 0);
}

TEST(Api, GivesAChildASnapshot) {
  auto* block = static_cast<char*>(std::memset(tutti_heap_alloc(kMiB), 1, kMiB));
  const auto child = [&] { return all_are(block, kMiB, 1) && tutti_heap_free(std::memset(block, 3, kMiB)) == 1; };
  EXPECT_EQ(in_child(child, [&] { std::memset(block, 2, kMiB); }), 0);
  EXPECT_TRUE(all_are(block, kMiB, 2));
  tutti_heap_free(block);
}

TEST(Api, AChildGetsASnapshotOfTuttiAllocThatOutlivesTheParentsFree) {
  char *const block = allocated(kMiB), *const other = allocated(kMiB);
  std::memset(block, 1, kMiB);
  ASSERT_EQ(mprotect(block, 4096, PROT_READ), 0);
  EXPECT_TRUE(write_faults(block));
  ASSERT_EQ(mprotect(block, 4096, PROT_READ | PROT_WRITE), 0);
  EXPECT_EQ(in_child([&] { return tutti_free(std::memset(block, 3, kMiB)) == TUTTI_OK; }), 0);
  EXPECT_TRUE(all_are(block, kMiB, 1));
  EXPECT_EQ(allreduce({block, other}, kMiB), 0);
  std::memset(block, 2, kMiB);
  EXPECT_EQ(in_child([&] { return all_are(block, kMiB, 2); }, [&] { tutti_free(block); }), 0);
  tutti_free(other);
}

TEST(Api, PeersBlocksStayOutOfCoreDumps) {
  const std::array<void*, 2> blocks{allocated(kMiB), allocated(kMiB)};
  ASSERT_EQ(allreduce(blocks, kMiB), 0);
  const auto identity = [](const std::string& line) {  // the offset, device and inode
    return line.substr(line.find(' ') + 6, line.find("/memfd") - line.find(' ') - 6).substr(0, 20);
  };
  std::ifstream maps("/proc/self/maps");
  int views = 0;
  for (std::string line; std::getline(maps, line);) {
    void* const start = reinterpret_cast<void*>(std::stoul(line, nullptr, 16));
    if (identity(line) != identity(mapping_of(blocks[0]))) continue;
    EXPECT_EQ(dumped(start), start == blocks[0]);
    ++views;
  }
  EXPECT_EQ(views, 2);
  for (void* block : blocks) tutti_free(block);
}

// ---- Limits ----

TEST(Limits, ABlockThatAPeerCannotMapIsCopied) {
  const auto short_of_addresses = [] {
    World world(2, "");
    const std::array<void*, 2> blocks{tutti_heap_alloc(200 * kMiB), allocated(70 * kMiB)};
    std::vector<char> one(4 * kMiB), other(4 * kMiB);
    allreduce({one.data(), other.data()}, 4 * kMiB, world);
    if (!limit_address_space(48 * kMiB)) return false;
    for (const size_t bytes : {64 * kKiB, 4 * kMiB}) EXPECT_GT(allreduce(blocks, bytes, world), 0);
    world.run([&](tutti_comm* comm, int rank) {
      char* const data = static_cast<char*>(blocks[rank]);
      std::memset(data, 1 + rank, 4 * kMiB);
      EXPECT_EQ(tutti_broadcast(comm, data, 4 * kMiB, TUTTI_UINT8, 1), TUTTI_OK);
      EXPECT_TRUE(all_are(data, 4 * kMiB, 2));
    });
    return !HasFailure();
  };
  EXPECT_EQ(in_child(short_of_addresses), 0);
}

// Another thread is counting in the block meanwhile.
TEST(Limits, AForkWithNoRoomForASnapshotCopiesOnWrite) {
  const auto short_of_room = [] {
    World world(2, "");
    const std::array blocks{static_cast<char*>(tutti_heap_alloc(60 * kMiB)), allocated(60 * kMiB)};
    allreduce({blocks[0], blocks[1]}, kMiB, world);
    for (char* block : blocks) {
      std::memset(block + kMiB, 1, 20 * kMiB);
      mprotect(block + 30 * kMiB - reinterpret_cast<uintptr_t>(block) % 4096, 4096, PROT_NONE);
    }
    const std::atomic_ref count(*reinterpret_cast<uint64_t*>(blocks[0] + 25 * kMiB));
    uint64_t expected = 0;
    std::jthread counting([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++expected) ++count;
    });
    const size_t before = footprint();
    if (!limit_address_space(24 * kMiB)) return false;
    const auto child = [&] {
      return std::ranges::all_of(blocks, [](char* block) {
        return all_are(block + kMiB, 20 * kMiB, 1) && block[40 * kMiB] == 0 && write_faults(block + 30 * kMiB);
      });
    };
    const auto overwrite = [&] {
      for (char* block : blocks) block[2 * kMiB] = block[40 * kMiB] = 2;
    };
    EXPECT_EQ(in_child(child, overwrite), 0);
    counting = {};
    EXPECT_EQ(count, expected);
    EXPECT_LT(footprint(), before + 8 * kMiB);
    EXPECT_GT(allreduce({blocks[0], blocks[1]}, kMiB, world), 0);
    return tutti_heap_free(blocks[0]) == 1 && tutti_free(blocks[1]) == TUTTI_OK && !HasFailure();
  };
  EXPECT_EQ(in_child(short_of_room), 0);
}

TEST(Limits, TheProgramMayCloseEveryDescriptor) {
  const auto closes_all = [] {
    static_cast<void>(World(2, ""));
    auto* const block = static_cast<char*>(std::memset(tutti_heap_alloc(40 * kMiB), 1, 40 * kMiB));
    closefrom(3);
    std::array<int, 2> ends{};
    for (int reused = 0; reused < 50; ++reused) EXPECT_EQ(pipe(ends.data()), 0);
    return in_child([&] { return all_are(block, 40 * kMiB, 1); }, [] {}, fork) == 0 && tutti_heap_free(block) == 1;
  };
  EXPECT_EQ(in_child(closes_all), 0);
}

TEST(Limits, MemoryIsTheLeastThatAnyCgroupAllows) {
  const std::filesystem::path root = testing::TempDir() + "room" + std::to_string(getpid());
  const auto write = [&](const char* path, const char* content) {
    create_directories((root / path).parent_path());
    std::ofstream(root / path) << content;
  };
  const auto room = [&] {
    const auto [total, available] = tutti::core::memory_room(root);
    return std::pair(total, available);
  };
  write("proc/meminfo", "MemTotal: 9 kB\nMemAvailable:  7 kB\n");
  write("proc/self/cgroup", "0::/job/step\n");
  write("sys/fs/cgroup/job/step/memory.max", "max\n");
  EXPECT_EQ(room(), std::pair(size_t(sysconf(_SC_PHYS_PAGES) * getpagesize()), 7 * kKiB));
  write("sys/fs/cgroup/job/memory.max", "5000\n");
  write("sys/fs/cgroup/job/memory.current", "4000\n");
  write("sys/fs/cgroup/job/memory.stat", "shmem 900\ninactive_file 200\nactive_file 30\n");
  EXPECT_EQ(room(), std::pair(size_t{5000}, size_t{1230}));
  write("proc/self/cgroup", "4:memory:/docker/abc\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "3100\n");
  EXPECT_EQ(room(), std::pair(size_t{3000}, size_t{0}));
  remove_all(root);
}

TEST(Limits, HalfOfLockedMemoryIsLeftToAnMpi) {
  using namespace tutti::core;
  LockedMemory locked{.limit = 8 * kMiB, .process = -1, .beside_mpi = true};
  const PinBudget budget(locked, 2, affordable_payload(locked, 2));
  const PinBudget::Charge buffer(budget, {.pinned = kMiB});
  EXPECT_EQ(budget.spare(locked), 3 * kMiB - budget.least_link());
  locked.pinned = 7 * kMiB;
  EXPECT_EQ(budget.spare(locked), kMiB - budget.least_link());
}

// ---- malloc and its kin ----

// First, before the others teach the heap to keep pages for their loop.
TEST_F(Malloc, FreedPagesGoBack) {
  const size_t before = footprint();
  std::vector<Block> blocks;
  blocks.push_back(filled(40 * kMiB, 1));
  for (int index = 0; index < 100; ++index) blocks.push_back(filled(300 * kKiB, 1));
  EXPECT_GT(footprint(), before + 48 * kMiB);
  blocks.clear();
  EXPECT_LT(footprint(), before + 8 * kMiB);
}

TEST_F(Malloc, ServesEveryLargeRequestFromTheArena) {
  void* aligned = nullptr;
  ASSERT_EQ(posix_memalign(&aligned, 64, kMiB), 0);
  for (void* data :
       {malloc(64 * kKiB), calloc(kKiB, kKiB), realloc(nullptr, kMiB), realloc(malloc(10), kMiB), aligned,
        reallocarray(nullptr, kKiB, kKiB), aligned_alloc(256, kMiB), memalign(32, kMiB), valloc(kMiB), pvalloc(kMiB)})
    EXPECT_TRUE(in_arena(own(data).get()));
  EXPECT_TRUE(in_arena(std::vector<char>(kMiB).data()));
  EXPECT_FALSE(in_arena(filled(64 * kKiB - 1, 0).get()));
}

TEST_F(Malloc, HonoursEveryAlignment) {
  std::vector<Block> blocks;
  for (size_t alignment = 8; alignment <= 128 * kMiB; alignment *= 2)
    for (const size_t bytes : {64 * kKiB + 1, kMiB - 1}) {
      const Block& block = blocks.emplace_back(own(memalign(alignment, bytes)));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(block.get()) % std::max<size_t>(alignment, 16), 0);
      EXPECT_GE(malloc_usable_size(block.get()), bytes);
    }
  void* data = nullptr;
  EXPECT_EQ(posix_memalign(&data, 24, kMiB), EINVAL);
}

TEST_F(Malloc, FailsAsLibcDoes) {
  Block block = filled(kMiB, 7);
  for (volatile size_t bytes : {size_t{1} << 47, SIZE_MAX / 2, SIZE_MAX - 4096, SIZE_MAX}) {
    errno = 0;
    EXPECT_EQ(own(malloc(bytes)), nullptr);
    EXPECT_EQ(errno, ENOMEM);
    EXPECT_EQ(own(calloc(bytes, 4)), nullptr);
    ASSERT_EQ(own(realloc(block.get(), bytes)), nullptr);
  }
  EXPECT_TRUE(all_are(block.get(), kMiB, 7));  // NOLINT(clang-analyzer-unix.Malloc)
  errno = EDOM;
  filled(32 * kMiB, 1);
  EXPECT_EQ(errno, EDOM);
}

TEST_F(Malloc, EndsAProgramThatFreesTwice) {
  const Block neighbour = filled(kMiB, 1);
  void* volatile data = malloc(64 * kKiB);
  free(data);
  EXPECT_DEATH(free(data), "free.*not from malloc, or has been freed");  // NOLINT(clang-analyzer-unix.Malloc)
}

TEST_F(Malloc, UntouchedPagesCostNothing) {
  const size_t before = footprint();
  Block shared = own(calloc(100, kMiB));
  const Block beyond = own(calloc(1024, kMiB));
  shared.get()[50 * kMiB] = beyond.get()[50 * kMiB] = 1;
  shared = own(realloc(shared.release(), 150 * kMiB));
  EXPECT_EQ(in_child([&] { return shared.get()[50 * kMiB] == 1 && footprint() < before + 8 * kMiB; }), 0);
  EXPECT_LT(footprint(), before + 8 * kMiB);
}

TEST_F(Malloc, KeepsPagesForALoopAndOnlyWhileItRuns) {
  const size_t before = footprint();
  const auto faultless = [] {
    const long faults = page_faults();
    filled(24 * kMiB, 1);
    return page_faults() - faults < 10;
  };
  int round = 0;
  while (round < 40 && !faultless()) ++round;
  EXPECT_LT(round, 40);
  EXPECT_TRUE(eventually([&] { return footprint() < before + 2 * kMiB; }));
}

TEST_F(Malloc, ReallocNeverHoldsALargeBlockTwice) {
  Block block = filled(60 * kMiB, 5);
  ASSERT_TRUE(std::ofstream("/proc/self/clear_refs") << "5" << std::flush);  // resets the peak
  const size_t before = status("VmHWM:");
  block = own(realloc(block.release(), 300 * kMiB));
  EXPECT_LT(status("VmHWM:"), before + 16 * kMiB);
  EXPECT_TRUE(all_are(block.get(), 60 * kMiB, 5));
}

TEST_F(Malloc, AdviceToDiscardGivesZeros) {
  using Advise = int (*)(void*, size_t, int);
  const Advise raw = [](void* pages, size_t bytes, int advice) -> int {
    return static_cast<int>(syscall(SYS_madvise, pages, bytes, advice));
  };
  const Block block = own(valloc(kMiB));
  for (const Advise advise : {Advise(madvise), raw}) {
    std::memset(block.get(), 1, kMiB);
    ASSERT_EQ(mprotect(block.get(), 4096, PROT_READ), 0);
    ASSERT_EQ(advise(block.get(), kMiB / 2, MADV_DONTNEED), 0);
    EXPECT_TRUE(all_are(block.get(), kMiB / 2, 0));
    EXPECT_TRUE(all_are(block.get() + kMiB / 2, kMiB / 2, 1));
    ASSERT_EQ(mprotect(block.get(), 4096, PROT_READ | PROT_WRITE), 0);
    EXPECT_EQ(advise(block.get(), kMiB, MADV_FREE), 0);
  }
}

TEST_F(Malloc, OthersHooksFindLibcsFunctions) {
  for (const char* name : {"madvise", "mmap", "mmap64", "munmap", "mremap", "syscall"})
    EXPECT_NE(mapping_of(dlsym(RTLD_DEFAULT, name)).find("/libc"), std::string::npos) << name;
}

TEST_F(Malloc, AFreedBlockLosesItsProtections) {
  Block block = own(valloc(kMiB));
  char* const place = block.get();
  ASSERT_EQ(mprotect(place, 4096, PROT_NONE), 0);
  const Block neighbour = own(valloc(kMiB));  // keeps the segment
  block.reset();
  EXPECT_FALSE(write_faults(place));  // NOLINT(clang-analyzer-unix.Malloc)
}

TEST_F(Malloc, OnlyBlocksAreInCoreDumps) {
  Block block = filled(100 * kMiB, 1);
  char* const start = block.get();
  EXPECT_TRUE(dumped(start + 50 * kMiB));
  EXPECT_FALSE(dumped(start + 110 * kMiB));
  block = own(realloc(block.release(), kMiB));
  EXPECT_TRUE(dumped(block.get()));
  EXPECT_FALSE(dumped(block.get() + 50 * kMiB));
  block = own(realloc(block.release(), 60 * kMiB));
  EXPECT_TRUE(dumped(block.get() + 50 * kMiB));
}

TEST_F(Malloc, CallocClearsPagesThatWereLocked) {
  Block block = filled(40 * kMiB, 1);
  ASSERT_EQ(mlock(block.get() + 39 * kMiB, 4096), 0);
  block.reset();
  EXPECT_TRUE(all_are(own(calloc(40, kMiB)).get(), 40 * kMiB, 0));
}

TEST_F(Malloc, LockedPagesAreNotDiscarded) {
  const Block block = own(std::memset(valloc(kMiB), 1, kMiB));
  ASSERT_EQ(mlock(block.get(), 8 * kKiB), 0);
  EXPECT_EQ(madvise(block.get(), 8 * kKiB, MADV_DONTNEED), -1);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_TRUE(all_are(block.get(), kMiB, 1));
  munlock(block.get(), 8 * kKiB);
}

// UCX, under Open MPI and MPICH, keeps a buffer registered until its hooks in libc say that the pages have gone.
TEST_F(Malloc, UcxHearsOfPagesThatGoBack) {
  void* const ucm = dlopen("libucs.so.0", RTLD_NOW);
  if (!ucm) GTEST_SKIP() << "UCX is not installed";
  using Handler = void (*)(int event, std::span<char>* pages, void* context);
  const auto listen = reinterpret_cast<int (*)(int, int, Handler, void*)>(dlsym(ucm, "ucm_set_event_handler"));
  static std::atomic<char*> watched;
  const Handler forget = [](int, std::span<char>* pages, void*) {
    if (pages->data() <= watched && watched < pages->data() + pages->size()) watched = nullptr;
  };
  constexpr int kUnmapped = 1 << 17;
  ASSERT_EQ(listen(kUnmapped, 0, forget, nullptr), 0);

  Block block = filled(30 * kMiB, 1);
  watched = block.get() + 20 * kMiB;
  block = own(realloc(block.release(), 64 * kKiB));  // what is left keeps the segment mapped
  EXPECT_TRUE(eventually([] { return watched == nullptr; }));
}

TEST_F(Malloc, FullPagesBecomeHuge) {
  const tutti::core::Mapping probe(tutti::core::make_shared_file(2 * kMiB).get(), 0, 2 * kMiB);
  std::memset(probe.data(), 1, probe.size());
  std::string modes;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
  const bool possible = modes.find("[never]") == std::string::npos && madvise(probe.data(), probe.size(), 25) == 0;
  if (!possible) GTEST_SKIP() << "this kernel collapses no pages";
  const Block block = filled(70 * kMiB, 1);
  EXPECT_TRUE(eventually([&] { return bytes_after("ShmemPmdMapped:", mapping_of(block.get())) >= 16 * kMiB; }));
  EXPECT_TRUE(all_are(block.get(), 70 * kMiB, 1));
  EXPECT_TRUE(eventually([&] { return watched(block.get() + 4 * kMiB) == kernel_can_watch(); }));
}

// Blocks pass from thread to thread, and each is known to hold one value throughout.
TEST_F(Malloc, RandomUseFromManyThreadsWhileOneForks) {
  struct Slot {
    std::mutex mutex;
    Block block;
    size_t bytes = 0;
    char value = 0;
  };
  std::array<Slot, 24> slots;
  support::in_threads(4, [&](int thread) {
    std::mt19937 random(thread);
    for (int step = 0; step < 500; ++step) {
      Slot& slot = slots[random() % slots.size()];
      const std::lock_guard lock(slot.mutex);
      const auto intact = [&] { return !slot.bytes || all_are(slot.block.get(), slot.bytes, slot.value); };
      ASSERT_TRUE(intact());
      if (thread == 0 && step % 100 == 99) {
        ASSERT_EQ(in_child([&] { return intact() && all_are(own(calloc(1, kMiB)).get(), kMiB, 0); }), 0);
      }
      const size_t bytes = 1 + random() % (size_t{4} << (10 + random() % 11));
      if (random() % 2) {
        slot.block = own(realloc(slot.block.release(), bytes));
        slot.bytes = std::min(slot.bytes, bytes);
        ASSERT_TRUE(intact());
      } else {
        slot.block = own(calloc(bytes, 1));
        ASSERT_TRUE(all_are(slot.block.get(), bytes, 0));
      }
      slot.bytes = malloc_usable_size(slot.block.get());
      std::memset(slot.block.get(), slot.value = static_cast<char>(step), slot.bytes);
    }
  });
}

// ---- Children ----

TEST_F(Fork, EachChildSeesItsOwnMomentAndWritesOnlyItsOwnCopy) {
  Block block = filled(3 * kMiB, 0);
  char moment = 0;
  for (const auto split : {fork, fork, _Fork}) {
    const auto child = [&] {
      const bool seen = all_are(block.get(), 3 * kMiB, moment);
      std::memset(block.get(), 99, 3 * kMiB);
      const int grandchild = in_child([&] { return all_are(block.get(), 3 * kMiB, 99); });
      block = own(realloc(block.release(), 50 * kMiB));
      const bool kept = all_are(block.get(), 3 * kMiB, 99) && !in_arena(block.get());
      block.reset();
      return seen && grandchild == 0 && kept && all_are(own(calloc(3, kMiB)).get(), 3 * kMiB, 0);
    };
    EXPECT_EQ(in_child(
                  child, [&] { std::memset(block.get(), ++moment, 3 * kMiB); }, split),
              0);
    EXPECT_TRUE(all_are(block.get(), 3 * kMiB, moment));
  }
}

TEST_F(Fork, ChildrenShareOneSnapshotWhichThenGoes) {
  const Block block = filled(32 * kMiB, 1);
  const size_t before = footprint();
  const auto first_child_waits = [&] {
    const auto shares = [&] { return bytes_after("Private_Dirty:", mapping_of(block.get())) < 4 * kMiB; };
    EXPECT_EQ(in_child(shares), 0);
  };
  EXPECT_EQ(in_child([] { return true; }, first_child_waits), 0);
  EXPECT_TRUE(eventually([&] { return footprint() < before + 4 * kMiB; }));
}

TEST_F(Fork, AChildKeepsProtectionsAndTheBytesBehindThem) {
  const Block block = own(std::memset(valloc(kMiB), 1, kMiB)), stack = own(valloc(kMiB));
  for (char* guard : {block.get(), stack.get()}) ASSERT_EQ(mprotect(guard, 4096, PROT_NONE), 0);
  ASSERT_EQ(mprotect(block.get() + 8192, 4096, PROT_READ), 0);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack.get(), kMiB);
  for (char* guard : {block.get(), block.get() + 8192, stack.get()}) EXPECT_TRUE(write_faults(guard));
  EXPECT_FALSE(write_faults(block.get() + 4096));
  EXPECT_EQ(in_child([&] { return mprotect(block.get(), 4096, PROT_READ) == 0 && all_are(block.get(), kMiB, 1); }), 0);
}

TEST_F(Fork, PagesCanBeWipedInTheChild) {
  const Block block = own(std::memset(valloc(kMiB), 1, kMiB));
  if (madvise(block.get(), 8192, MADV_WIPEONFORK) != 0) FAIL() << "the advice was refused";
  EXPECT_EQ(in_child([&] { return all_are(block.get(), 8192, 0) && all_are(block.get() + 8192, 8192, 1); }), 0);
  EXPECT_TRUE(all_are(block.get(), kMiB, 1));
}

TEST_F(Fork, SystemAndPopenCopyNothing) {
  const Block block = filled(32 * kMiB, 1);
  const long before = page_faults();
  EXPECT_EQ(system("exit 3"), 3 << 8);       // NOLINT(cert-env33-c, concurrency-mt-unsafe)
  EXPECT_EQ(pclose(popen("true", "r")), 0);  // NOLINT(cert-env33-c)
  EXPECT_LT(page_faults() - before, 200);
}

// Registered before any job, as a library's would be.
char* handled = nullptr;
const int kHandlers =
    pthread_atfork([] { handled && (handled[0] = 'p'); }, nullptr, [] { handled && (handled[1] = 'c'); });

TEST_F(Fork, OtherHandlersWorkOnTheRightCopy) {
  const Block block = filled(kMiB, '-');
  handled = block.get();
  EXPECT_EQ(in_child([] { return std::string_view(handled, 2) == "pc"; }), kHandlers);
  EXPECT_EQ(std::string_view(std::exchange(handled, nullptr), 2), "p-");
}

TEST_F(Fork, AStackMayComeFromMalloc) {
  static int from_stack = -1;
  const Block coroutine = own(malloc(256 * kKiB)), thread = own(valloc(256 * kKiB));
  ucontext_t caller, callee;
  getcontext(&callee);
  callee.uc_stack = {coroutine.get(), 0, 256 * kKiB};
  callee.uc_link = &caller;
  makecontext(
      &callee, [] { from_stack = in_child([] { return true; }); }, 0);

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, thread.get(), 256 * kKiB);
  pthread_t idle{};
  ASSERT_EQ(pthread_create(
                &idle, &attributes, [](void* nothing) { return nothing; }, nullptr),
            0);
  swapcontext(&caller, &callee);
  pthread_join(idle, nullptr);
  EXPECT_EQ(from_stack, 0);
}

TEST_F(Fork, ARawSystemCallCannotReachTheParent) {
  const Block block = filled(kMiB, 1);
  const auto raw = [] { return static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)); };
  const auto write = [&] { return std::signal(SIGSEGV, _exit), std::memset(block.get(), 2, kMiB) != nullptr; };
  in_child(
      write, [] {}, raw);
  EXPECT_TRUE(all_are(block.get(), kMiB, 1));
}

// ---- Calls ----

TEST_F(Calls, NoByteIsCopiedAsBlocksComeAndGo) {
  for (const size_t bytes : {64 * kKiB, 3 * kMiB, 40 * kMiB, 3 * kMiB}) {
    const Block one = own(malloc(bytes + 1000)), other = own(calloc(bytes, 1));
    EXPECT_EQ(allreduce({one.get() + 1000, other.get()}, bytes), 0) << bytes;
    EXPECT_EQ(in_child([] { return true; }), 0);
    EXPECT_EQ(allreduce({one.get(), other.get()}, bytes), 0) << bytes;
  }
}

// The peers have mapped the block before, and must not go on reading its old pages.
TEST_F(Calls, PagesThatTheProgramReplacesAreCopiedUntilTheyAreFreed) {
  constexpr int kAccess = PROT_READ | PROT_WRITE, kFixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  constexpr size_t kPart = 64 * kKiB;
  const std::vector<std::function<bool(char*)>> ways{
      [](char* at) { return mmap(at, kPart, kAccess, kFixed, -1, 0) == at; },
      [](char* at) { return syscall(SYS_mmap, at, kPart, kAccess, kFixed, -1L, 0L) != -1; },
      [](char* at) { return munmap(at, kPart) == 0 && mmap(at, kPart, kAccess, kFixed, -1, 0) == at; },
      [](char* at) {
        void* const fresh = mmap(nullptr, kPart, kAccess, kFixed & ~MAP_FIXED, -1, 0);
        return syscall(SYS_mremap, fresh, kPart, kPart, MREMAP_MAYMOVE | MREMAP_FIXED, at) != -1;
      },
      [](char* at) {
        auto* const moved = static_cast<char*>(mremap(std::memset(at, 7, kPart), kPart, 2 * kPart, MREMAP_MAYMOVE));
        return all_are(moved, kPart, 7) && all_are(moved + kPart, kPart, 0) && munmap(moved, 2 * kPart) == 0 &&
               mmap(at, kPart, kAccess, kFixed, -1, 0) == at;
      }};
  const Block other = own(valloc(kMiB));
  for (const auto& replace : ways) {
    SCOPED_TRACE(&replace - ways.data());
    const Block block = own(valloc(kMiB));
    EXPECT_EQ(allreduce({block.get(), other.get()}, kMiB), 0);
    char* const part = block.get() + 5 * kPart;
    ASSERT_TRUE(replace(part));
    EXPECT_TRUE(all_are(part, kPart, 0));
    std::memset(block.get(), 5, kMiB);
    EXPECT_EQ(in_child([&] { return all_are(block.get(), kMiB, 5); }), 0);
    ASSERT_EQ(madvise(block.get(), kMiB, MADV_DONTNEED), 0);
    EXPECT_TRUE(all_are(block.get(), kMiB, 0));
    EXPECT_GT(allreduce({block.get(), other.get()}, kMiB), 0);
  }
}

// What a failed call does to a buffer that a stopped rank has mapped. Another thread is counting in the same page.
TEST_F(Calls, AWithdrawnBufferIsOutOfReachAndLosesNoWrite) {
  using namespace tutti::core;
  const Block block = filled(kMiB, 0), other = filled(kMiB, 0);
  const auto buffer = std::as_writable_bytes(std::span(block.get() + 64, kMiB - 64));
  const std::shared_ptr<Region> region = find_region(buffer.data(), buffer.size());
  const Mapping peer(arena_descriptor(), region->shared().offset, region->shared().bytes);
  std::byte* const window = peer.data() + region->offset_of(buffer.data());
  std::memset(window, 1, buffer.size());

  const std::atomic_ref count(*reinterpret_cast<uint64_t*>(block.get()));
  std::atomic<bool> done = false;
  uint64_t expected = 0;
  std::thread counting([&] {
    for (; !done; ++expected) ++count;
  });
  while (count == 0) std::this_thread::yield();
  const size_t generation = region->generation();
  region->withdraw(buffer);
  done = true;
  counting.join();

  std::memset(window, 2, buffer.size());
  EXPECT_EQ(count, expected);
  EXPECT_TRUE(all_are(block.get() + 64, buffer.size(), 1));
  EXPECT_NE(region->generation(), generation);
  EXPECT_GT(allreduce({block.get(), other.get()}, kMiB), 0);
  EXPECT_NE(find_region(other.get(), kMiB)->shared().bytes, 0);
  EXPECT_EQ(in_child([&] { return std::memset(block.get(), 3, kMiB) != nullptr; }), 0);
  EXPECT_EQ(block.get()[64 + 3], 0);
}

TEST_F(Calls, BlocksBeyondTheLimitAreCopied) {
  const Block one = own(malloc(kLimit + 1)), other = own(malloc(kLimit + 1));
  EXPECT_GT(allreduce({one.get(), other.get()}, kMiB), 0);
}

// ---- Calls that pass by libtutti-heap.so, as inline ones do. They come last, since the heap remembers them. ----

TEST(Unhooked, PagesMayBeDiscardedByProcessMadvise) {
  constexpr long kPidfdOpen = 434, kProcessMadvise = 440;
  if (!kernel_can_watch()) GTEST_SKIP() << "userfaultfd cannot watch shared memory here";
  auto* const block = static_cast<char*>(std::memset(tutti_heap_alloc(2 * kMiB), 1, 2 * kMiB));
  char* const pages = block + -uintptr_t(block) % 4096;
  const std::array<iovec, 2> ranges{{{pages, 8 * kKiB}, {pages + kMiB, 8 * kKiB}}};
  const tutti::core::Descriptor self([] { return static_cast<int>(syscall(kPidfdOpen, getpid(), 0)); });
  if (syscall(kProcessMadvise, self.get(), ranges.data(), ranges.size(), MADV_DONTNEED, 0) < 0)
    GTEST_SKIP() << "process_madvise discards from Linux 6.13";
  EXPECT_TRUE(all_are(pages, 8 * kKiB, 0) && all_are(pages + kMiB, 8 * kKiB, 0) && pages[8 * kKiB] == 1);
  tutti_heap_free(block);
}

TEST(Unhooked, PagesMayBeDiscardedAndReplacedThroughLibcsOwnFunctions) {
  if (!kernel_can_watch()) GTEST_SKIP() << "userfaultfd cannot watch shared memory here";
  const std::array blocks{tutti_heap_alloc(2 * kMiB), tutti_heap_alloc(2 * kMiB)};
  const auto pages_of = [&](int index) { return static_cast<char*>(blocks[index]) + -uintptr_t(blocks[index]) % 4096; };
  const auto advise = libcs_own<decltype(madvise)>("madvise");
  for (int round = 0; round < 50; ++round) {
    char* const pages = static_cast<char*>(std::memset(pages_of(0), 1, kMiB));
    ASSERT_EQ(advise(pages + 4096, kMiB / 2, MADV_DONTNEED), 0);
    pages[kMiB / 2] = 2;
    ASSERT_TRUE(pages[4095] == 1 && all_are(pages + 4096, kMiB / 2 - 4096, 0) && pages[kMiB / 2] == 2);
    ASSERT_EQ(pages[kMiB / 2 + 4096], 1);
  }
  EXPECT_EQ(allreduce({pages_of(0), pages_of(1)}, kMiB), 0);

  char* const part = pages_of(0) + 256 * kKiB;
  const int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  ASSERT_EQ(libcs_own<decltype(mmap)>("mmap")(part, 8192, PROT_READ | PROT_WRITE, fixed, -1, 0), part);
  std::memset(pages_of(0), 9, kMiB);
  EXPECT_GT(allreduce({pages_of(0), pages_of(1)}, kMiB), 0);
  *part = 5;
  EXPECT_EQ(in_child([&] { return *part == 5; }), 0);
  for (void* block : blocks) tutti_heap_free(block);
}

}  // namespace
