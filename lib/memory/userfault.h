// The kernel's word, through userfaultfd, that pages of this process have been discarded, unmapped or moved.
//
// Pages are registered for write protection and never protected, so there are events and no faults. A thread that makes
// a change waits until its event has been read. A discard happens after that, and the others before. Thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "lib/base/descriptor.h"

namespace tutti::core {

class Userfault {
 public:
  enum class Pages { anonymous, shared };
  struct Change {
    enum { discarded, replaced, moved_away } kind;
    std::span<std::byte> pages;
    std::span<std::byte> destination{};  // of those that have moved, with their watch
  };

  // Nothing before Linux 5.11, or 5.19 for shared pages; where the call is forbidden; and where another library uses
  // it, since a page has only one watcher, and that library's registration cache must not lose its own.
  static std::optional<Userfault> open(Pages kind);

  // False from Linux 6.13 on, where MADV_GUARD_INSTALL discards anonymous pages with no event, and leaves no trace.
  static bool sees_every_discard();

  bool watch(std::span<std::byte> pages) const;
  void unwatch(std::span<std::byte> pages) const;
  // Whether anonymous pages lie in one mapping that is watched, the first is in memory, and the events of all changes
  // so far have been read. An address can be in use again before the event of its unmapping has come.
  bool settled(std::span<std::byte> pages) const;

  // These allocate nothing. The first is false once the program has closed the descriptor.
  bool await_event() const;
  std::optional<Change> read_event() const;

 private:
  explicit Userfault(Descriptor events);

  Descriptor events_;
  uint64_t inode_;
};

}  // namespace tutti::core
