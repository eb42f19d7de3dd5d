#include "lib/memory/watched_ranges.h"

#include <sched.h>
#include <sys/mman.h>

#include "lib/memory/address_space.h"
#include "lib/memory/arena.h"

namespace tutti::core {

void WatchedRanges::listen(const std::function<void()>& notify) {
  while (events_.await_event()) {
    ++readings_;
    const auto change = events_.read_event();
    for (Range& range : ranges_)
      if (change && (range.overlaps(change->pages) || range.overlaps(change->destination)) &&
          !range.changed.exchange(true))
        notify();
    ++readings_;
  }
}

// Whole mappings are watched, because mremap refuses a range that has been split.
bool WatchedRanges::watch(size_t slot, Extent memory) {
  const Extent pages = widened(memory, page_size());
  Range& range = ranges_[slot];
  range.pieces = {};
  std::byte* next = pages.data();
  size_t count = 0;
  any_mapped_area([&](const MappedArea& area) {
    if (end_of(area.pages) <= next) return false;
    const bool anonymous = !area.shared && !area.has_file &&
                           (area.name.empty() || area.name == "[heap]" || area.name.starts_with("[anon:"));
    if (area.pages.data() > next || !anonymous || !(area.access & PROT_WRITE) || count == range.pieces.size())
      return true;
    // shmat replaces pages with no event. The lost watch is the only sign of that, and is about to be hidden.
    for (size_t other = 0; other < kSlots; ++other)
      if (ranges_[other].overlaps(area.pages)) unchanged(other, area.pages);
    if (!events_.watch(area.pages)) return true;
    range.pieces.at(count++) = overlap(area.pages, pages);
    next = end_of(area.pages);
    return next >= end_of(pages);
  });
  if (next < end_of(pages)) return false;
  range.changed = false;
  range.start = pages.data();
  range.end = end_of(pages);
  return true;
}

void WatchedRanges::forget(size_t slot) { ranges_[slot].end = nullptr; }

bool WatchedRanges::unchanged(size_t slot, Extent part) {
  Range& range = ranges_[slot];
  for (const Extent piece : range.pieces)
    if (const Extent pages = overlap(piece, widened(part, page_size())); !pages.empty() && !range.changed)
      if (!events_.settled(pages)) range.changed = true;
  for (const uint64_t reading = readings_; reading % 2 && readings_ == reading;) sched_yield();
  return !range.changed;
}

}  // namespace tutti::core
