// One rank of a job on verbs under libtutti-heap.so, whose buffers come from plain malloc. It exits with 0 if all is
// well.
//
//   on_verbs pinned    nothing is copied, and pins follow the program's pages
//   on_verbs limited   under a locked-memory limit of 8 MiB, only what does not fit is copied
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <memory>
#include <numeric>

#include "tests/support/world.h"

namespace {

constexpr size_t kMiB = 1 << 20;
tutti_comm* comm = nullptr;
uint64_t registrations = 0;

void require(bool holds, const std::string& complaint) {
  if (!holds) throw std::runtime_error(complaint);
}

using Block = std::unique_ptr<uint32_t, void (*)(void*)>;
Block allocate(size_t bytes) { return {static_cast<uint32_t*>(aligned_alloc(4096, bytes)), free}; }

size_t pinned_bytes() {
  std::ifstream status("/proc/self/status");
  size_t kib = 0;
  for (std::string word; status >> word;)
    if (word == "VmPin:") status >> kib;
  return kib << 10;
}

struct Cost {
  uint64_t copied, registrations;
};

// The data differs from call to call, so that a card that reads or writes old pages gives a wrong sum.
Cost allreduce(const Block& in, const Block& out, size_t bytes) {
  static uint32_t call = 0;
  const size_t count = bytes / 4;
  std::iota(in.get(), in.get() + count, ++call + tutti_rank(comm));
  const Cost before{support::counter(comm, "bytes_copied"), registrations};
  const tutti_status status = tutti_allreduce(comm, in.get(), out.get(), count, TUTTI_UINT32, TUTTI_SUM);
  require(status == TUTTI_OK, tutti_last_error());
  for (uint32_t index = 0; index < count; index += 251)
    require(out.get()[index] == 2 * (index + call) + 1, "a wrong sum");
  return {support::counter(comm, "bytes_copied") - before.copied, registrations - before.registrations};
}

void copies_nothing() {
  const Block in{static_cast<uint32_t*>(malloc(16 * kMiB)), free}, out{static_cast<uint32_t*>(malloc(16 * kMiB)), free};
  const Cost first = allreduce(in, out, 16 * kMiB), warm = allreduce(in, out, 16 * kMiB);
  std::cout << "16 MiB: the first call copied " << first.copied << " bytes and registered " << first.registrations
            << " times; a warm one " << warm.copied << " and " << warm.registrations << "\n";
  require(first.copied == 0 && first.registrations >= 2, "the first call did not pin its buffers");
  require(warm.copied == 0 && warm.registrations == 0, "the warm call copied or registered");
}

void pins_only_what_is_used_and_only_until_it_is_freed() {
  const size_t before = pinned_bytes();
  for (int round = 0; round < 2; ++round) {
    const Block block = allocate(40 * kMiB);
    require(allreduce(block, block, kMiB).copied == 0, "a call in place copied");
    require(pinned_bytes() - before >= kMiB && pinned_bytes() - before < 2 * kMiB, "the wrong amount is pinned");
  }
  require(pinned_bytes() == before, "freed memory is still pinned");
}

void survives_advice_and_children() {
  Block block = allocate(kMiB);
  allreduce(block, block, kMiB);
  require(madvise(block.get(), kMiB, MADV_DONTNEED) == 0, "madvise failed");
  allreduce(block, block, kMiB);
  const auto libcs_own = reinterpret_cast<decltype(&madvise)>(dlsym(RTLD_DEFAULT, "madvise"));
  require(libcs_own(block.get(), kMiB, MADV_DONTNEED) == 0, "libc's madvise failed");
  require(block.get()[1000] == 0, "libc's madvise left the old bytes");
  allreduce(block, block, kMiB);
  const uint32_t last = block.get()[1000];
  const pid_t child = fork();
  if (child == 0) {
    usleep(100'000);
    const bool snapshot = block.get()[1000] == last;
    std::memset(block.get(), 0, kMiB);
    block = allocate(64 * kMiB);
    _exit(snapshot ? 0 : 1);
  }
  allreduce(block, block, kMiB);
  int status = 1;
  require(waitpid(child, &status, 0) == child && status == 0, "the child saw no snapshot");
  const Cost after = allreduce(block, block, kMiB);
  require(after.copied == 0 && after.registrations == 0, "a fork cost the parent its pins");
}

void copies_once_the_budget_is_spent() {
  Block first = allocate(40 * kMiB);
  const Block second = allocate(6 * kMiB), third = allocate(3 * kMiB);
  require(allreduce(first, first, 3 * kMiB).copied == 0, "what fits was copied");
  require(allreduce(second, second, 6 * kMiB).copied > 0, "what does not fit was pinned");
  first.reset();
  require(allreduce(third, third, 3 * kMiB).copied == 0, "freeing gave nothing back to the budget");
}

}  // namespace

// Every registration of libtutti's comes through here.
extern "C" [[gnu::visibility("default")]] void* ibv_reg_mr_iova2(void* domain, void* data, size_t bytes, uint64_t iova,
                                                                 unsigned access) {
  ++registrations;
  const auto next = reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(dlsym(dlopen("libibverbs.so.1", RTLD_NOW), __func__));
  return next(domain, data, bytes, iova, access);
}

int main(int count, char** arguments) try {
  const std::string mode = count == 2 ? arguments[1] : "";
  require(mode == "pinned" || mode == "limited", "usage: on_verbs pinned | limited");
  const tutti_status status = tutti_init(nullptr, &comm);
  require(status == TUTTI_OK, tutti_last_error());
  require(tutti_barrier(comm) == TUTTI_OK, "no link");
  if (mode == "limited") {
    copies_once_the_budget_is_spent();
  } else {
    copies_nothing();
    pins_only_what_is_used_and_only_until_it_is_freed();
    survives_advice_and_children();
  }
  return tutti_destroy(comm);
} catch (const std::exception& error) {
  std::cerr << "on_verbs: " << error.what() << "\n";
  return 1;
}
