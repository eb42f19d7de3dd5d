// One mapping of the arena: a sparse one that the heap's blocks are cut from, or a whole block of tutti_alloc.
//
// Its pages are the file's, so that peers, cards and the program all see the same bytes whatever becomes of the page
// tables. Those that have stopped being so are private, and links must copy them.
//
// A forked child does not inherit the file's pages, so nothing that it does can reach its parent's. It gets a snapshot
// in their place. Methods that are not const need the heap's lock.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "lib/heap/page_watch.h"
#include "lib/heap/process_memory.h"
#include "lib/memory/region.h"

namespace tutti::core {

class HeapSegment final : public SharedPages {
 public:
  // With room for `bytes`, in whole granules. Null if it cannot be had.
  static std::shared_ptr<HeapSegment> sparse(size_t bytes, const Arena& arena, PageWatch* watch);
  // With all its memory. Private if the arena cannot be had; throws if that cannot either.
  static std::unique_ptr<HeapSegment> reserved(size_t bytes, const Arena& arena);

  HeapSegment(Mapping mapping, const Arena& arena, ArenaRange range);
  HeapSegment(const HeapSegment&) = delete;
  HeapSegment& operator=(const HeapSegment&) = delete;
  ~HeapSegment();

  Extent whole() const override { return {mapping_.data(), mapping_.size()}; }
  // All but the guard page, which also keeps the free pages of neighbouring segments apart.
  Extent pages() const { return whole().first(mapping_.size() - page_size()); }
  bool shared() const { return shared_.load(std::memory_order_acquire); }
  bool is_shared(Extent extent) const;
  ArenaRange range_for(Extent extent) const override;
  size_t generation(Extent extent) const override {
    return altered_.load(std::memory_order_acquire) ? count_changes(extent) : 0;
  }
  // Leaves out what is known to be untouched, since reading a shared page makes the kernel allocate it.
  std::vector<Extent> touched(Extent extent) const;

  // These take whole pages.

  // Gives their memory back to the kernel. They then read as zeros.
  void discard(Extent pages);
  // Makes them private. Other threads may be writing to them.
  enum class Until { freed, ever };
  void withdraw(Extent pages, Until until);
  // Makes them what malloc would have given, until they are freed. No other thread may be writing to them.
  void make_anonymous(Extent pages);
  // After the program has mapped something else there.
  void mark_replaced(Extent pages);
  // After the program has moved them elsewhere, where they are still the file's.
  void mark_moved_away(Extent pages) { mark_private(pages, Until::ever); }
  // When they are freed: undoes what the program did to them, and may lose their contents. False if it cannot.
  bool restore(Extent pages);

  // Keeps the address and the contents, in another range of the arena if possible. For a reserved segment.
  void move_to_fresh_pages();

  // A snapshot is kept for the next fork, so that children share whatever has not changed between them. False if there
  // is no memory for it.
  bool take_snapshot(const std::vector<Extent>& runs, const Protections& protections);
  void drop_snapshot() { snapshot_ = {}; }
  // In the child. False if there was no snapshot.
  bool become_snapshot(const Protections& protections);
  // In place of a snapshot: makes the whole segment private, and is never in memory twice. Other threads may be writing
  // to it, but no peer or card may be using it.
  bool leave_arena(const Protections& protections);
  // After that, the first touch of a page leaves one of zeros in the file.
  void trim();

  // The kernel seldom gives shared memory huge pages by itself. This asks for one wherever every small page is there
  // already. For one thread only, which has the heap's lock only within `under_lock`.
  void collapse_full_pages(const std::function<void(const std::function<void()>&)>& under_lock);

 private:
  class Unwatched;

  size_t count_changes(Extent extent) const;
  ArenaRange range_of(Extent extent) const;
  std::vector<Extent> in_file(Extent extent) const;
  void copy_changes(Extent run, std::byte* to, const Protections& protections) const;
  bool map_again(Extent pages, int flags) const;
  void mark_private(Extent pages, Until until);

  Mapping mapping_, snapshot_;
  Arena arena_;
  PageWatch* watch_ = nullptr;
  std::vector<std::atomic<bool>> collapsed_;  // for each huge page
  std::atomic<bool> shared_, altered_{false};

  mutable std::mutex mutex_;  // for readers that lack the heap's lock
  ArenaRange range_;
  Extents private_, until_freed_;  // the second are among the first
  size_t moves_ = 0;
};

}  // namespace tutti::core
