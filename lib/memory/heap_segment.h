// One mapping of the heap, which blocks are cut from: a sparse range of the arena, or private memory.
//
// A forked child does not inherit a shared segment's mapping, so nothing that it does can reach its parent's pages. It
// gets a snapshot in their place.
#pragma once

#include <atomic>
#include <mutex>

#include "lib/memory/arena.h"
#include "lib/memory/extents.h"

namespace tutti::core {

class HeapSegment {
 public:
  // With room for `bytes`; private if `arena` is null. Throws if it cannot be had.
  HeapSegment(size_t bytes, const SparseArena* arena);
  HeapSegment(const HeapSegment&) = delete;
  HeapSegment& operator=(const HeapSegment&) = delete;
  ~HeapSegment();

  Extent whole() const { return {mapping_.data(), mapping_.size()}; }
  // All but the guard page, which also keeps the free pages of neighbouring segments apart.
  Extent pages() const { return whole().first(mapping_.size() - page_size()); }
  bool shared() const { return range_.bytes != 0; }
  ArenaRange range() const { return range_; }

  // Gives the memory of whole pages back to the kernel. They then read as zeros.
  void discard(Extent pages);
  // Leaves out what is known to be untouched, since reading a shared page makes the kernel allocate it.
  std::vector<Extent> touched(Extent extent) const;

  // Makes whole pages private, out of the reach of ranks and cards. Other threads may be writing to them.
  enum class Until { freed, ever };
  void withdraw(Extent pages, Until until);
  size_t withdrawn_from(Extent extent) const {  // bytes
    return any_withdrawn_.load(std::memory_order_acquire) ? count_withdrawn(extent) : 0;
  }
  // For pages that have been freed: undoes withdraw(), and loses their contents.
  void restore(Extent pages);

  // A snapshot is kept for the next fork, so that children share whatever has not changed between them.
  void take_snapshot(const std::vector<Extent>& in_use);
  void drop_snapshot() { snapshot_ = {}; }
  // In the child. False if there was no memory for a snapshot.
  bool become_snapshot();

  // The kernel seldom gives shared memory huge pages by itself. This asks for one wherever every small page is there
  // already. For one thread only.
  void collapse_full_pages();

 private:
  size_t count_withdrawn(Extent extent) const;
  void map_again(Extent pages, int sharing);
  off_t offset_of(const std::byte* address) const;

  Mapping mapping_, snapshot_;
  SparseArena arena_;
  ArenaRange range_;
  std::vector<std::atomic<bool>> collapsed_;  // for each huge page

  mutable std::mutex withdrawn_mutex_;
  Extents withdrawn_, until_freed_;  // the second are among the first
  std::atomic<bool> any_withdrawn_{false};
};

}  // namespace tutti::core
