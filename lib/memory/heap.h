// The heap: large blocks that behave like malloc's, and that links use without a copy. docs/memory.md has its promises.
//
// Blocks are cut from the arena up to a limit, and beyond it from private memory, which cards can still pin. Every
// page that is replaced goes through here, so a pin never goes stale. Thread-safe.
#pragma once

#include <condition_variable>
#include <optional>

#include "lib/memory/heap_hooks.h"
#include "lib/memory/page_pool.h"
#include "lib/memory/region.h"

namespace tutti::core {

class Heap {
 public:
  static constexpr size_t kLeastBlock = 64 << 10;

  // Made on first use, and never destroyed.
  static Heap& get();
  static Heap* existing() { return instance.load(std::memory_order_acquire); }
  // Null unless the address lies in the heap. It takes no lock.
  static Heap* owner_of(const void* address) {
    Heap* const heap = existing();
    return heap && in_heap_atlas(heap->atlas(), address) ? heap : nullptr;
  }
  // When the process joins a job: sets the limit, and turns libtutti-heap.so on if it is loaded.
  static void join(std::optional<size_t> limit, size_t ranks_on_host);

  // Null if it cannot be had. `alignment` is a power of two.
  std::byte* allocate(size_t bytes, size_t alignment, bool zeroed) noexcept;
  // False, 0 and null if no block starts at `data`.
  bool release(void* data) noexcept;
  size_t usable_size(void* data) noexcept;
  std::byte* resize(void* data, size_t bytes) noexcept;

  // What MADV_DONTNEED does to private pages. False if they are not all in one block.
  bool discard(Extent pages) noexcept;
  // For a stack, which a forked child uses before it can be given a snapshot.
  void make_private(Extent memory) noexcept;

  // A region around `memory`, or null if that is not all in one block. It spans little more than calls have used, since
  // pinning a page makes the kernel allocate it.
  std::shared_ptr<Region> region_for(Extent memory);
  std::vector<std::shared_ptr<Region>> regions();

  void before_fork() noexcept;
  void after_fork(bool in_child) noexcept;

 private:
  class Lock;
  struct Placed {
    std::byte* data = nullptr;
    std::vector<Extent> dirty;
  };

  Heap();
  unsigned char* atlas() const { return reinterpret_cast<unsigned char*>(atlas_.data()); }
  void mark(const HeapSegment& segment, bool ours);
  PagePool::Listener listener();
  PagePool& pool_of(std::byte* address) { return shared_.segment_of(address) ? shared_ : private_; }
  std::shared_ptr<HeapSegment> segment_of(std::byte* address);
  Extent block_around(Extent memory) const;

  Placed place(size_t bytes, size_t alignment, size_t headroom);
  Extent find_room(PagePool& pool, size_t bytes);
  bool resize_in_place(std::byte* data, size_t bytes);
  void clear(const std::vector<Extent>& dirty);
  void move_contents(Extent from, std::byte* to);
  void forget_regions(Extent pages);
  void start_tending();
  [[noreturn]] void tend();

  static inline std::atomic<Heap*> instance{nullptr};

  Mapping atlas_;
  HeapHooks* preload_ = nullptr;

  std::mutex mutex_;
  SparseArena arena_;
  PagePool shared_, private_;
  std::map<std::byte*, Extent> blocks_;                    // their pages, by the address that the program has
  std::map<std::byte*, std::shared_ptr<Region>> regions_;  // by their starts; none lies within another
  std::vector<std::shared_ptr<void>> retired_;             // to be destroyed once the lock is free
  unsigned colour_ = 0;

  std::condition_variable has_segments_;
  std::atomic<bool> tended_{false};
  unsigned ticks_since_growth_ = 0, ticks_since_fork_ = 0;
};

}  // namespace tutti::core
