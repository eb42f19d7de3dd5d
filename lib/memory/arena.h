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

// An owned mapping.
class Mapping {
 public:
  Mapping() = default;
  Mapping(int fd, uint64_t offset, size_t bytes);  // shared; private and anonymous if fd is -1
  Mapping(Mapping&& other) noexcept : memory_(std::exchange(other.memory_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(memory_, other.memory_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return memory_.data(); }
  size_t size() const { return memory_.size(); }
  // Puts these pages at the address of `other`, which has the same size, in one step.
  void replace(const Mapping& other) &&;

 private:
  std::span<std::byte> memory_;
};

size_t page_size();
// A file with no name that only this user can open, with `bytes` reserved so that touching them cannot raise SIGBUS.
Descriptor make_shared_file(size_t bytes);

struct ArenaRange {
  uint64_t offset = 0, bytes = 0;
};

// The file, made on first use.
int arena_descriptor();
// Whether a mapped range's guard still stands. Call it after reading.
bool still_guarded(const Mapping& range);

class ArenaBlock {
 public:
  // Falls back on private memory where the arena cannot be had.
  explicit ArenaBlock(size_t bytes);
  ArenaBlock(const ArenaBlock&) = delete;
  ArenaBlock& operator=(const ArenaBlock&) = delete;
  ~ArenaBlock();

  std::byte* data() const { return mapping_.data(); }
  ArenaRange range() const { return born_ == fork_depth ? range_ : ArenaRange{}; }
  // Keeps the address and the contents.
  void move_to_fresh_pages();

 private:
  Mapping mapping_;
  ArenaRange range_;
  unsigned born_ = 0;
};

}  // namespace tutti::core
