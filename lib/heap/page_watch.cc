#include "lib/heap/page_watch.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <bit>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "lib/base/clock.h"
#include "lib/base/thread.h"

namespace tutti::core {
namespace {

// Older headers lack these.
constexpr int kDontNeedLocked = 24, kProcessMadvise = 440;

std::string first_line(const std::filesystem::path& path) {
  std::string line;
  getline(std::ifstream(path), line);
  return line;
}

bool discards(uint64_t advice) {
  const auto asked = static_cast<int>(advice);
  return asked == MADV_DONTNEED || asked == MADV_FREE || asked == kDontNeedLocked;
}

Extent pages_between(uint64_t start, uint64_t end) { return {std::bit_cast<std::byte*>(start), end - start}; }

}  // namespace

PageWatch* PageWatch::start(void (*notify)()) try {
  if (access("/proc/self/wchan", R_OK) != 0 || access("/proc/self/syscall", R_OK) != 0) return nullptr;
  auto events = Userfault::open(Userfault::Pages::shared);
  if (!events) return nullptr;
  std::unique_ptr<PageWatch> watch(new PageWatch(std::move(*events), notify));
  quiet_thread("tutti-pages", [self = watch.get()] { self->listen(); }).detach();
  return watch.release();
} catch (const std::system_error&) {
  return nullptr;
}

void PageWatch::add(Extent mapping, const Arena& arena, uint64_t offset) {
  const std::lock_guard lock(mutex_);
  watched_.emplace(mapping.data(), Watched{mapping, arena, offset});
  resume(mapping);
}

void PageWatch::remove(Extent mapping) {
  const std::lock_guard lock(mutex_);
  watched_.erase(mapping.data());
}

// The kernel does it only for pages that are not watched. That takes microseconds, in which a call would go unseen, so
// it is never done again once the program has been seen to make one.
void PageWatch::map_as_huge_page(Extent pages) {
  const std::lock_guard lock(mutex_);
  if (has_had_events_) return;
  pause(pages);
  madvise(pages.data(), pages.size(), kCollapse);
  resume(pages);
}

std::list<PageWatch::Change> PageWatch::take_changes() {
  const std::lock_guard lock(mutex_);
  has_changes_ = false;
  return std::exchange(changes_, {});
}

// An event cannot be seen without letting its thread go, but that thread's system call can. The kernel would only take
// the pages out of the page tables, and they must read as zeros. False if no thread is waiting yet.
bool PageWatch::serve_waiting_threads() {
  bool found = false;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    if (!first_line(thread.path() / "wchan").starts_with("userfaultfd")) continue;
    found = true;
    long number = 0;
    uint64_t a = 0, b = 0, c = 0, d = 0;
    std::ifstream call(thread.path() / "syscall");
    call.imbue(std::locale::classic());
    if (!(call >> number >> std::hex >> a >> b >> c >> d)) continue;
    if (number == SYS_madvise && discards(c)) give_back(pages_between(a, a + b));
    if (number != kProcessMadvise || !discards(d)) continue;
    for (const iovec range : std::span(std::bit_cast<const iovec*>(b), c))
      give_back({static_cast<std::byte*>(range.iov_base), range.iov_len});
  }
  return found;
}

void PageWatch::give_back(Extent memory) const {
  for (const auto& [address, one] : watched_) {
    const Extent part = overlap(one.mapping, widened(memory, page_size()));
    one.arena.give_back({one.offset + (part.data() - address), part.size()});
  }
}

void PageWatch::read_event() {
  std::list<Change> one(1);
  has_changes_ = has_had_events_ = true;
  notify_();
  const std::optional<Change> change = events_.read_event();
  if (!change) return;
  one.front() = *change;
  changes_.splice(changes_.end(), one);
}

void PageWatch::listen() {
  constexpr Duration kTimeToFallAsleep = 500ms;
  while (events_.await_event()) {
    const std::lock_guard lock(mutex_);
    try {
      for (const Time end = Clock::now() + kTimeToFallAsleep; !serve_waiting_threads() && Clock::now() < end;)
        std::this_thread::sleep_for(20us);
    } catch (const std::exception&) {  // out of descriptors, and the thread must still be let go
    }
    try {
      read_event();
    } catch (const std::bad_alloc&) {  // the event stays
    }
  }
}

}  // namespace tutti::core
