// Allreduces on ordinary memory whose pages keep changing, in every way that a program can change them. A card that
// used the old pages would give a wrong sum.
#pragma once

#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>
#include <random>
#include <thread>
#include <utility>

#include "tests/support/world.h"

namespace support {

class ChangingPages {
 public:
  using Listener = std::function<void(const void* pages, size_t bytes)>;  // hears of each change that is certain

  ChangingPages(tutti_comm* comm, uint64_t seed, Listener changed)
      : comm_(comm), dice_(seed * 1024 + tutti_rank(comm)), changed_(std::move(changed)), data_(map(nullptr, kBytes)) {}
  ChangingPages(const ChangingPages&) = delete;
  ChangingPages& operator=(const ChangingPages&) = delete;
  ~ChangingPages() { unmap(data_, kBytes); }

  // Gives the number of calls that copied nothing. Throws what is wrong.
  int run(int rounds) {
    for (int round = 0; round < rounds; ++round) {
      if (round % 4 == 3) with_malloc();
      for (int call = 0; call < 3; ++call) allreduce(data_);
      dice_() % 2 ? change() : std::thread([&] { change(); }).join();
      require(!refused_, "a system call failed on pages that are pinned");
    }
    return uncopied_;
  }

 private:
  static constexpr size_t kBytes = 96 << 10, kWords = kBytes / 4;

  static void require(bool holds, const std::string& complaint) {
    if (!holds) throw std::runtime_error(complaint);
  }
  static uint32_t* map(void* place, size_t bytes, int flags = 0) {
    return static_cast<uint32_t*>(
        mmap(place, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0));
  }
  void unmap(void* pages, size_t bytes) {
    changed_(pages, bytes);
    refused_ |= syscall(SYS_munmap, pages, bytes) != 0;
  }

  void allreduce(uint32_t* data) {
    const uint32_t ranks = tutti_size(comm_), first = ++calls_;
    const uint64_t copied = counter(comm_, "bytes_copied");
    std::iota(data, data + kWords, first + tutti_rank(comm_));
    const tutti_status status = tutti_allreduce(comm_, data, data, kWords, TUTTI_UINT32, TUTTI_SUM);
    require(status == TUTTI_OK, tutti_last_error());
    for (uint32_t index = 0; index < kWords; ++index)
      if (data[index] != (first + index) * ranks + ranks * (ranks - 1) / 2) throw std::runtime_error("a sum is wrong");
    uncopied_ += counter(comm_, "bytes_copied") == copied;
  }

  // The block is too small for a mapping of its own, so it is a trim that takes its pages.
  void with_malloc() {
    for (int block = 0; block < 2; ++block) {
      std::vector<uint32_t> data(kWords);
      for (int call = 0; call < 2; ++call) allreduce(data.data());
      data = std::vector<uint32_t>();
      malloc_trim(0);
    }
  }

  void change() {
    const size_t page = getpagesize();
    void* const part = data_ + dice_() % (kBytes / page) * page / 4;
    switch (dice_() % 7) {
      case 0: unmap(data_, kBytes), data_ = map(data_, kBytes); return;
      case 1: refused_ |= map(part, page, MAP_FIXED) != part; return changed_(part, page);
      case 2: refused_ |= madvise(part, page, MADV_DONTNEED) != 0; return changed_(part, page);
      case 3: refused_ |= syscall(SYS_madvise, data_, kBytes, MADV_DONTNEED) != 0; return changed_(data_, kBytes);
      case 4: refused_ |= madvise(part, page, MADV_FREE) != 0; return changed_(part, page);
      case 5: return move_away(part, page);
      default: return fork_and_compare();
    }
  }

  void move_away(void* part, size_t page) {
    constexpr int kDontUnmap = 4;
    void* const moved = mremap(part, page, page, MREMAP_MAYMOVE | kDontUnmap, nullptr);
    changed_(part, page);
    refused_ |= moved == MAP_FAILED || munmap(moved, page) != 0;
  }

  void fork_and_compare() {
    const uint32_t last = data_[kWords - 1];
    const pid_t child = fork();
    if (child == 0) _exit(std::exchange(data_[kWords - 1], 0) != last);
    int status = 1;
    refused_ |= waitpid(child, &status, 0) != child || status != 0 || data_[kWords - 1] != last;
  }

  tutti_comm* comm_;
  std::mt19937_64 dice_;
  Listener changed_;
  uint32_t* data_;
  uint32_t calls_ = 0;
  int uncopied_ = 0;
  bool refused_ = false;
};

}  // namespace support
