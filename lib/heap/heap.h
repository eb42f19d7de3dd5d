// The heap: large blocks that behave like malloc's, and that links use without a copy. docs/memory.md has its promises.
//
// Blocks are cut from the arena, so a pin or a peer's mapping stays true whatever the program does to its page tables.
// The heap also holds the blocks of tutti_alloc, to give a forked child its snapshot of both kinds. Thread-safe.
//
// What malloc calls uses no thread-local storage, which the dynamic linker allocates with malloc. So it starts no
// thread, and throws only when the next allocator has failed too.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <optional>

#include "lib/heap/heap_hooks.h"
#include "lib/heap/page_pool.h"
#include "lib/memory/region.h"

namespace tutti::core {

class Heap final : RegionSource {
 public:
  static constexpr size_t kLeastBlock = 64 << 10;

  // Made on first use, and never destroyed.
  static Heap& get();
  static Heap* existing() { return instance.load(std::memory_order_acquire); }
  // Null unless the address lies in the heap. It takes no lock.
  static Heap* owner_of(const void* address) {
    Heap* const heap = existing();
    return heap && in_page_map(heap->page_map_.load(std::memory_order_acquire), address) ? heap : nullptr;
  }

  struct Job {
    std::optional<size_t> limit;
    size_t ranks_on_host;
    bool has_cards;
    bool warns;  // this rank says why the heap stays off
  };
  // When the process joins a job: sets the limit, and turns libtutti-heap.so on if it is loaded.
  static void join(const Job& job);

  // Null if it cannot be had. `alignment` is a power of two.
  std::byte* allocate(size_t bytes, size_t alignment, bool zeroed) noexcept;
  // False, 0 and null if no block starts at `data`.
  bool release(void* data) noexcept;
  size_t usable_size(void* data) noexcept;
  std::byte* resize(void* data, size_t bytes) noexcept;
  // To memory of zeros, in slices that are discarded one by one, so that a large block is never in memory twice.
  void move_contents(Extent from, std::byte* to) noexcept;

  // What MADV_DONTNEED does to private pages. False if the kernel can be left to do it.
  bool discard(Extent pages) noexcept;
  // For a stack, which a forked child uses before it can be given a snapshot.
  void make_private(Extent memory) noexcept;
  // See HeapSegment.
  void make_anonymous(Extent pages) noexcept;
  void mark_replaced(Extent pages) noexcept;
  void withdraw(SharedPages& shared, Extent part) override;

  // For tutti_alloc: a segment of its own, shareable if at all possible.
  std::shared_ptr<Region> allocate_region(size_t bytes);
  bool holds(const void* address) const override { return owner_of(address); }
  std::shared_ptr<Region> region_for(Extent memory) override;
  std::vector<std::shared_ptr<Region>> regions() override;

  void before_fork() noexcept;
  void after_fork(bool in_child) noexcept;

 private:
  class Lock;
  struct Placed {
    std::byte* data = nullptr;
    std::vector<Extent> dirty;
  };

  Heap();
  bool locked_by_this_thread() const { return holder_.load(std::memory_order_relaxed) == pthread_self(); }
  void turn_on();
  void mark(const HeapSegment& segment, bool ours);
  PagePool::Listener listener();
  PagePool& pool_of(std::byte* address) { return shared_.segment_of(address) ? shared_ : private_; }
  std::shared_ptr<HeapSegment> segment_of(std::byte* address);
  Extent block_around(Extent memory) const;
  template <class Change>
  bool change_pages(Extent pages, Change change) noexcept;

  Placed place(size_t bytes, size_t alignment, size_t headroom);
  Extent find_room(size_t bytes, size_t room);
  bool resize_in_place(std::byte* data, size_t bytes);
  void clear(const std::vector<Extent>& dirty);
  void apply_watched_changes() noexcept;
  void forget_regions(Extent pages);
  void each_segment(const std::function<void(HeapSegment&)>& visit);
  void take_snapshots();
  void drop_snapshots();
  bool leave_arena(HeapSegment& segment);
  void start_tending();
  [[noreturn]] void release_idle_pages();

  static inline std::atomic<Heap*> instance{nullptr};

  std::atomic<unsigned char*> page_map_{nullptr};
  HeapHooks* preload_ = nullptr;
  std::atomic<bool> may_turn_on_{true};

  std::mutex mutex_;
  std::atomic<pthread_t> holder_{};
  unsigned lock_depth_ = 0;  // what the holder asks meanwhile comes from the heap's own calls, or a handler of fork

  Arena arena_;                // empty while the heap is off
  PagePool shared_, private_;  // the second only takes blocks back: its segments have left the arena in a fork
  std::map<HeapSegment*, std::weak_ptr<Region>> reserved_;  // of tutti_alloc
  std::map<std::byte*, Extent> blocks_;                     // their pages, by the address that the program has
  std::map<std::byte*, std::shared_ptr<Region>> regions_;   // by their starts; none lies within another
  std::vector<std::shared_ptr<void>> retired_;              // to be destroyed once the lock is free
  unsigned colour_ = 0;

  std::atomic<PageWatch*> watch_{nullptr};
  std::mutex watch_start_;
  bool lost_track_ = false;  // of which pages are shared, so everything is copied

  Protections at_fork_;
  bool has_snapshots_ = false;

  std::condition_variable has_work_;
  std::atomic<bool> tended_{false};
  unsigned ticks_since_growth_ = 0, ticks_since_fork_ = 0;
};

}  // namespace tutti::core
