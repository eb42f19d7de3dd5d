// Hears from the kernel, through userfaultfd, of the discards and remappings that pass by libtutti-heap.so: those of a
// program that lacks it, of an inline system call, or of a hook that calls libc directly.
//
// The calling thread goes on as soon as its event is read. So the event is read under the lock that take_changes()
// needs, and a discard is done before that. The watch's thread takes no other lock. Thread-safe.
#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "lib/heap/extents.h"
#include "lib/memory/arena.h"
#include "lib/memory/userfault.h"

namespace tutti::core {

class PageWatch {
 public:
  using Change = Userfault::Change;

  // Never destroyed. Null without userfaultfd. `notify` runs ahead of each change.
  static PageWatch* start(void (*notify)());

  // For a mapping of the arena at that offset.
  void add(Extent mapping, const Arena& arena, uint64_t offset);
  void remove(Extent mapping);
  // Around the heap's own changes to some of its pages. A new mapping over them is not watched either.
  void pause(Extent pages) const { events_.unwatch(pages); }
  void resume(Extent pages) const { events_.watch(pages); }
  // For watched pages that are one huge page of the file. The heap must not change them meanwhile.
  void map_as_huge_page(Extent pages);

  bool has_changes() const { return has_changes_.load(std::memory_order_acquire); }
  std::list<Change> take_changes();

 private:
  struct Watched {
    Extent mapping;
    Arena arena;
    uint64_t offset;
  };

  PageWatch(Userfault events, void (*notify)()) : events_(std::move(events)), notify_(notify) {}
  void listen();
  bool serve_waiting_threads();
  void give_back(Extent memory) const;
  void read_event();

  const Userfault events_;
  void (*const notify_)();

  std::mutex mutex_;
  std::map<std::byte*, Watched> watched_;
  std::list<Change> changes_;  // whose nodes are too small for the heap
  bool has_had_events_ = false;
  std::atomic<bool> has_changes_{false};
};

}  // namespace tutti::core
