#include "lib/memory/heap_segment.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "lib/base/error.h"
#include "lib/memory/heap_hooks.h"

namespace tutti::core {
namespace {

constexpr size_t kGranule = size_t{1} << kHeapGranuleBits;

// Whole pages. Writing only those that differ leaves the rest shared with earlier children.
void copy_changed_pages(std::byte* to, const std::byte* from, size_t bytes) {
  const size_t page = page_size();
  for (size_t at = 0; at < bytes; at += page)
    if (std::memcmp(to + at, from + at, page) != 0) std::memcpy(to + at, from + at, page);
}

bool mostly_full(const std::vector<Extent>& runs) {
  size_t bytes = 0;
  for (const Extent run : runs) bytes += run.size();
  return bytes >= kHugePage && bytes >= Extent(runs.front().data(), end_of(runs.back())).size() / 8 * 7;
}

}  // namespace

HeapSegment::HeapSegment(size_t bytes, const SparseArena* arena) {
  bytes = round_up(bytes + page_size(), kGranule);
  if (!arena) {
    mapping_ = Mapping(-1, 0, bytes, kGranule);
    return;
  }
  arena_ = *arena;
  range_ = arena_.claim(bytes);
  mapping_ = Mapping(arena_.descriptor(), range_.offset, bytes, kGranule);
  if (madvise(mapping_.data(), bytes, MADV_DONTFORK) != 0) fail_system("keep memory from children");
  collapsed_ = std::vector<std::atomic<bool>>(bytes / kHugePage);
  set_guard(mapping_, true);
}

HeapSegment::~HeapSegment() {
  if (shared()) arena_.give_back(range_);
}

off_t HeapSegment::offset_of(const std::byte* address) const {
  return static_cast<off_t>(range_.offset + (address - mapping_.data()));
}

// By madvise, because an MPI that caches registrations watches for that.
void HeapSegment::discard(Extent pages) {
  drop_snapshot();
  if (shared())
    for (size_t at = pages.data() - mapping_.data(); mapping_.data() + at < end_of(pages);
         at = round_up(at + 1, kHugePage))
      collapsed_[at / kHugePage] = false;
  const auto advise = [&] { return madvise(pages.data(), pages.size(), shared() ? MADV_REMOVE : MADV_DONTNEED) == 0; };
  if (!withdrawn_from(pages) && (advise() || (munlock(pages.data(), pages.size()) == 0 && advise()))) return;
  std::memset(pages.data(), 0, pages.size());
}

std::vector<Extent> HeapSegment::touched(Extent extent) const {
  if (!shared() || withdrawn_from(extent) || !arena_.still_open()) return {extent};
  std::vector<Extent> runs;
  const off_t first = offset_of(extent.data()), last = offset_of(end_of(extent));
  for (off_t hole = first; hole < last;) {
    const off_t data = lseek(arena_.descriptor(), hole, SEEK_DATA);
    if (data >= last) break;
    hole = data < 0 ? -1 : std::min(last, lseek(arena_.descriptor(), data, SEEK_HOLE));
    if (hole < 0) return {extent};
    runs.push_back(extent.subspan(data - first, hole - data));
  }
  return runs;
}

// The same pages of the file; or, once this is a child's copy, fresh ones.
void HeapSegment::map_again(Extent pages, int sharing) {
  const int flags = MAP_FIXED | (shared() ? sharing : MAP_PRIVATE | MAP_ANONYMOUS);
  if (mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, flags, shared() ? arena_.descriptor() : -1,
           offset_of(pages.data())) == MAP_FAILED)
    fail_system("move a block onto other pages");
  if (flags & MAP_SHARED) madvise(pages.data(), pages.size(), MADV_DONTFORK);
}

// A private mapping of the same range loses no write, and each page then parts from the file when it is first written.
// The file's pages stay as they are, so a rank that is still reading them reads what it was offered.
void HeapSegment::withdraw(Extent pages, Until until) {
  const std::lock_guard lock(withdrawn_mutex_);
  if (!shared() || !arena_.still_open()) return;
  any_withdrawn_ = true;
  for (const Extent part : withdrawn_.missing_from(pages)) {
    map_again(part, MAP_PRIVATE);
    withdrawn_.add(part);
    until_freed_.add(part);
    for (size_t at = 0; at < part.size(); at += page_size())
      __atomic_fetch_add(reinterpret_cast<volatile unsigned char*>(&part[at]), 0, __ATOMIC_RELAXED);
  }
  if (until == Until::ever) until_freed_.remove(pages);
}

void HeapSegment::restore(Extent pages) {
  const std::lock_guard lock(withdrawn_mutex_);
  if (shared() && !arena_.still_open()) return;
  for (const Extent part : until_freed_.within(pages)) {
    map_again(part, MAP_SHARED);
    withdrawn_.remove(part);
    until_freed_.remove(part);
  }
}

size_t HeapSegment::count_withdrawn(Extent extent) const {
  const std::lock_guard lock(withdrawn_mutex_);
  return withdrawn_.bytes_within(extent);
}

// Through a second mapping, since the program may have protected pages of the first.
void HeapSegment::take_snapshot(const std::vector<Extent>& in_use) try {
  std::vector<Extent> runs;
  for (const Extent extent : in_use) std::ranges::copy(touched(extent), std::back_inserter(runs));
  const bool first = !snapshot_.data();
  if (first) snapshot_ = Mapping(-1, 0, mapping_.size(), kHugePage);
  if (first && mostly_full(runs)) madvise(snapshot_.data(), snapshot_.size(), MADV_HUGEPAGE);

  Mapping second;
  if (arena_.still_open()) second = Mapping(arena_.descriptor(), range_.offset, range_.bytes, kHugePage);
  const std::byte* const source = second.data() ? second.data() : mapping_.data();
  for (const Extent run : runs) {
    const size_t at = run.data() - mapping_.data();
    if (first)
      std::memcpy(snapshot_.data() + at, source + at, run.size());
    else
      copy_changed_pages(snapshot_.data() + at, source + at, run.size());
  }
} catch (const std::exception&) {
  drop_snapshot();
}

// Withdrawn pages have been inherited like any private ones.
bool HeapSegment::become_snapshot() {
  new (&withdrawn_mutex_) std::mutex;  // another thread of the parent may have held it
  range_ = {};
  bool complete = true;
  for (const Extent part : withdrawn_.missing_from(whole())) {
    if (snapshot_.data() && move_mapped({snapshot_.data() + (part.data() - mapping_.data()), part.size()}, part.data()))
      continue;
    complete = false;
    (void)mmap(part.data(), part.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  }
  drop_snapshot();
  return complete;
}

void HeapSegment::collapse_full_pages() {
  std::vector<unsigned char> resident(kHugePage / page_size());
  const auto full = [&](std::byte* start, size_t bytes) {
    return mincore(start, bytes, resident.data()) == 0 &&
           std::all_of(resident.data(), resident.data() + bytes / page_size(), [](auto page) { return page & 1; });
  };
  for (size_t index = 0; index < collapsed_.size(); ++index) {
    std::byte* const start = mapping_.data() + index * kHugePage;
    if (collapsed_[index] || !full(start, page_size()) || !full(start, kHugePage)) continue;
    collapsed_[index] = true;
    madvise(start, kHugePage, kCollapse);
  }
}

}  // namespace tutti::core
