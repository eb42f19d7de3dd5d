// Shareable memory: one anonymous, sparse file per process, which the host's other ranks receive once and map lazily.
//
// A block is named by its range of the file, and no range is used twice. Freeing punches a hole, so the memory returns
// at once whoever still maps it. The last page of a range is its guard: it starts with a word that is 1 until the owner
// frees or withdraws the block, by which a reader confirms that what it has read was still meant.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "lib/base/descriptor.h"

namespace tutti::core {

inline constexpr size_t kHugePage = size_t{2} << 20;
inline constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack

constexpr size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// An owned mapping.
class Mapping {
 public:
  Mapping() = default;
  // Shared; private and anonymous if fd is -1. A large one asks for huge pages.
  Mapping(int fd, uint64_t offset, size_t bytes);
  // One that asks for nothing, at a multiple of `alignment`, plus the offset's place in its huge page.
  Mapping(int fd, uint64_t offset, size_t bytes, size_t alignment);
  // The same, but empty where that throws, with errno set.
  static Mapping attempt(int fd, uint64_t offset, size_t bytes, size_t alignment) noexcept;
  Mapping(Mapping&& other) noexcept : memory_(std::exchange(other.memory_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(memory_, other.memory_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return memory_.data(); }
  size_t size() const { return memory_.size(); }
  // Puts these pages over whatever is at `address`, in one step.
  void replace(std::byte* address) &&;

 private:
  std::span<std::byte> memory_;
};

// Moves pages of one mapping over whatever is at `to`.
bool move_mapped(std::span<std::byte> pages, std::byte* to);
size_t page_size();
// Gives part of a shared file its memory, so that touching it cannot raise SIGBUS.
void reserve_shared(int fd, uint64_t offset, size_t bytes);
// A file with no name that only this user can open, with `bytes` reserved.
Descriptor make_shared_file(size_t bytes);

struct ArenaRange {
  uint64_t offset = 0, bytes = 0;
};

// The file, made on first use.
int arena_descriptor();
// Whether a mapped range's guard still stands. Call it after reading.
bool still_guarded(const Mapping& range);
void set_guard(const Mapping& range, bool stands);

// A handle on the file. Only open() throws.
class Arena {
 public:
  // Empty if the file cannot be had.
  static Arena open();
  explicit operator bool() const { return descriptor_ >= 0; }

  int descriptor() const { return descriptor_; }
  // Memory outlives a job, and by then the program may have closed every descriptor and reused the number.
  bool still_open() const;
  // A range whose last `reserved` bytes have their memory; of size 0 if it cannot be had.
  ArenaRange claim(size_t bytes, size_t reserved) const;
  // Frees its memory, or is false.
  bool give_back(ArenaRange range) const;

 private:
  int descriptor_ = -1;
  uint64_t device_ = 0, inode_ = 0;
};

}  // namespace tutti::core
