#include "lib/heap/heap_segment.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cstring>

#include "lib/base/error.h"
#include "lib/heap/heap_hooks.h"

namespace tutti::core {
namespace {

constexpr size_t kGranule = size_t{1} << kHeapGranuleBits;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;

bool advise(Extent pages, int advice) { return madvise(pages.data(), pages.size(), advice) == 0; }

// Each page of a private mapping parts from its file, and no other thread's write is lost.
void break_sharing(Extent pages) {
  for (size_t at = 0; at < pages.size(); at += page_size())
    __atomic_fetch_add(reinterpret_cast<volatile unsigned char*>(&pages[at]), 0, __ATOMIC_RELAXED);
}

bool mostly_full(const std::vector<Extent>& runs) {
  const size_t bytes = total_bytes(runs);
  return bytes >= kHugePage && bytes >= Extent(runs.front().data(), end_of(runs.back())).size() / 8 * 7;
}

}  // namespace

// While the heap itself changes these pages. Only shared ones are ever watched.
class HeapSegment::Unwatched {
 public:
  Unwatched(const HeapSegment& segment, Extent pages) : segment_(segment), pages_(pages) {
    each_shared_part(&PageWatch::pause);
  }
  Unwatched(const Unwatched&) = delete;
  Unwatched& operator=(const Unwatched&) = delete;
  ~Unwatched() { each_shared_part(&PageWatch::resume); }

 private:
  void each_shared_part(void (PageWatch::*act)(Extent) const) const {
    if (!segment_.watch_ || !segment_.shared()) return;
    const std::lock_guard lock(segment_.mutex_);
    segment_.private_.each_gap(pages_, [&](Extent part) { (segment_.watch_->*act)(part); });
  }

  const HeapSegment& segment_;
  Extent pages_;
};

// It runs inside malloc, where an exception would need thread-local storage.
std::shared_ptr<HeapSegment> HeapSegment::sparse(size_t bytes, const Arena& arena, PageWatch* watch) {
  const ArenaRange range = arena.claim(round_up(bytes + page_size(), kGranule), page_size());
  if (!range.bytes) return nullptr;
  Mapping mapping = Mapping::attempt(arena.descriptor(), range.offset, range.bytes, kGranule);
  if (!mapping.data()) return arena.give_back(range), nullptr;
  auto segment = std::make_shared<HeapSegment>(std::move(mapping), arena, range);
  advise(segment->whole(), MADV_DONTDUMP);
  segment->watch_ = watch;
  if (watch) watch->add(segment->whole(), arena, range.offset);
  return segment;
}

std::unique_ptr<HeapSegment> HeapSegment::reserved(size_t bytes, const Arena& arena) {
  struct sysinfo machine {};
  sysinfo(&machine);
  if (const size_t all = (machine.totalram + machine.totalswap) * machine.mem_unit; bytes > all)
    fail(TUTTI_ERR_RESOURCE, "cannot allocate ", size_text(bytes), ": this machine has ", size_text(all));
  bytes = round_up(bytes, page_size()) + page_size();
  const ArenaRange range = arena.claim(bytes, bytes);
  try {
    auto segment = std::make_unique<HeapSegment>(Mapping(range.bytes ? arena.descriptor() : -1, range.offset, bytes),
                                                 arena, range);
    if (bytes >= kHugePage) advise(segment->whole().first(bytes / kHugePage * kHugePage), kCollapse);
    return segment;
  } catch (...) {
    arena.give_back(range);
    throw;
  }
}

HeapSegment::HeapSegment(Mapping mapping, const Arena& arena, ArenaRange range)
    : mapping_(std::move(mapping)),
      arena_(arena),
      collapsed_(mapping_.size() / kHugePage),
      shared_(range.bytes != 0),
      range_(range) {
  if (!shared()) return;
  advise(whole(), MADV_DONTFORK);
  set_guard(mapping_, true);
}

HeapSegment::~HeapSegment() {
  if (shared()) set_guard(mapping_, false);
  if (watch_) {
    private_.each_gap(whole(), [&](Extent part) { watch_->pause(part); });
    watch_->remove(whole());
  }
  arena_.give_back(range_);
}

// ---- What is where ----

bool HeapSegment::is_shared(Extent extent) const { return range_for(extent).bytes != 0; }

ArenaRange HeapSegment::range_for(Extent extent) const {
  if (!shared()) return {};
  const std::lock_guard lock(mutex_);
  return private_.bytes_within(extent) ? ArenaRange{} : range_;
}

size_t HeapSegment::count_changes(Extent extent) const {
  const std::lock_guard lock(mutex_);
  return moves_ + private_.bytes_within(extent) - until_freed_.bytes_within(extent);
}

void HeapSegment::mark_private(Extent pages, Until until) {
  const std::lock_guard lock(mutex_);
  altered_ = true;
  if (until == Until::ever)
    until_freed_.remove(pages);
  else
    for (const Extent part : private_.missing_from(pages)) until_freed_.add(part);
  private_.add(pages);
}

ArenaRange HeapSegment::range_of(Extent extent) const {
  return {range_.offset + (extent.data() - mapping_.data()), extent.size()};
}

std::vector<Extent> HeapSegment::in_file(Extent extent) const {
  if (!arena_.still_open()) return {extent};
  std::vector<Extent> runs;
  const auto first = static_cast<off_t>(range_of(extent).offset), last = first + static_cast<off_t>(extent.size());
  for (off_t hole = first; hole < last;) {
    const off_t data = lseek(arena_.descriptor(), hole, SEEK_DATA);
    if (data >= last) break;
    hole = data < 0 ? -1 : std::min(last, lseek(arena_.descriptor(), data, SEEK_HOLE));
    if (hole < 0) return {extent};
    runs.push_back(extent.subspan(data - first, hole - data));
  }
  return runs;
}

// Pages are marked as private before they leave the file, so the mark is looked at last.
std::vector<Extent> HeapSegment::touched(Extent extent) const {
  std::vector<Extent> runs = in_file(extent);
  return is_shared(extent) ? runs : std::vector{extent};
}

// ---- Changing pages ----

bool HeapSegment::map_again(Extent pages, int flags) const {
  const bool anonymous = flags & MAP_ANONYMOUS;
  if (!anonymous && !arena_.still_open()) return false;
  return mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE, flags | MAP_FIXED,
              anonymous ? -1 : arena_.descriptor(), static_cast<off_t>(range_of(pages).offset)) != MAP_FAILED;
}

// By madvise, because an MPI that caches registrations watches for that.
void HeapSegment::discard(Extent pages) {
  if (!shared()) return void(advise(pages, MADV_DONTNEED));
  drop_snapshot();
  for (size_t at = pages.data() - mapping_.data(); mapping_.data() + at < end_of(pages);
       at = round_up(at + 1, kHugePage))
    collapsed_[at / kHugePage] = false;
  const Unwatched unwatched(*this, pages);
  for (const Extent part : private_.missing_from(pages)) {
    if (advise(part, MADV_REMOVE)) continue;
    munlock(part.data(), part.size());
    if (!advise(part, MADV_REMOVE) && !arena_.give_back(range_of(part))) std::memset(part.data(), 0, part.size());
  }
  for (const Extent part : until_freed_.within(pages)) {
    arena_.give_back(range_of(part));
    advise(part, MADV_DONTNEED);
  }
  // The file's pages may still be a stopped peer's.
  for (const Extent run : private_.within(pages))
    for (const Extent part : until_freed_.missing_from(run))
      if (!map_again(part, kAnonymous)) std::memset(part.data(), 0, part.size());
}

// The file's pages stay as they are, so a rank that is still reading them reads what it was offered.
void HeapSegment::withdraw(Extent pages, Until until) {
  if (!shared() || !arena_.still_open()) return;
  const std::vector<Extent> parts = private_.missing_from(pages);
  const Protections protections = parts.empty() ? Protections() : Protections::now();
  const Unwatched unwatched(*this, pages);
  for (const Extent part : parts) {
    if (!map_again(part, MAP_PRIVATE)) fail_system("move a block onto other pages");
    mark_private(part, until);
    break_sharing(part);
    protections.apply_to(part);
  }
  mark_private(pages, until);
}

void HeapSegment::make_anonymous(Extent pages) {
  if (!shared()) return;
  const Unwatched unwatched(*this, pages);
  for (const Extent part : private_.missing_from(pages)) {
    const Protections protections = Protections::now();
    Mapping fresh(-1, 0, part.size(), page_size());
    for (const Extent run : in_file(part)) copy_changes(run, fresh.data() + (run.data() - part.data()), protections);
    advise(part, MADV_DONTNEED);  // which tells registration caches
    std::move(fresh).replace(part.data());
    protections.apply_to(part);
    mark_replaced(part);
  }
}

void HeapSegment::mark_replaced(Extent pages) {
  if (!shared()) return;
  drop_snapshot();
  const std::vector<Extent> parts = private_.missing_from(pages);
  mark_private(pages, Until::freed);
  for (const Extent part : parts) arena_.give_back(range_of(part));
}

bool HeapSegment::restore(Extent pages) {
  if (!shared()) return true;
  for (const Extent part : until_freed_.within(pages)) {
    if (watch_) watch_->pause(part);  // it may have been resumed before the change was known
    if (!map_again(part, MAP_SHARED)) return false;
    advise(part, MADV_DONTFORK);
    if (watch_) watch_->resume(part);
    const std::lock_guard lock(mutex_);
    private_.remove(part);
    until_freed_.remove(part);
  }
  return mprotect(pages.data(), pages.size(), PROT_READ | PROT_WRITE) == 0;
}

void HeapSegment::move_to_fresh_pages() {
  if (!shared()) return;
  const Protections protections = Protections::now();
  const std::unique_ptr<HeapSegment> fresh = reserved(pages().size(), arena_);
  for (const Extent run : in_file(pages()))
    copy_changes(run, fresh->mapping_.data() + (run.data() - mapping_.data()), protections);
  const std::lock_guard lock(mutex_);
  altered_ = true;
  ++moves_;
  set_guard(mapping_, false);
  std::move(fresh->mapping_).replace(mapping_.data());
  protections.apply_to(whole());
  std::swap(range_, fresh->range_);
  shared_ = fresh->shared_.exchange(false);
  drop_snapshot();
}

// ---- Forks ----

// From the file if possible, since the program may have protected pages of the mapping. Writing only the pages that
// differ leaves the rest shared with earlier children.
void HeapSegment::copy_changes(Extent run, std::byte* to, const Protections& protections) const {
  const size_t page = page_size();
  const bool open = arena_.still_open();
  std::vector<std::byte> buffer(16 * page);
  for (size_t done = 0; done < run.size(); done += buffer.size()) {
    const Extent slice = run.subspan(done, std::min(buffer.size(), run.size() - done));
    const bool read = open && pread(arena_.descriptor(), buffer.data(), slice.size(),
                                    static_cast<off_t>(range_of(slice).offset)) == std::ssize(slice);
    for (size_t at = 0; at < slice.size(); at += page) {
      if (!read && !protections.readable(&slice[at])) continue;
      const std::byte* const from = read ? &buffer[at] : &slice[at];
      if (!snapshot_.data() || std::memcmp(to + done + at, from, page) != 0) std::memcpy(to + done + at, from, page);
    }
  }
}

bool HeapSegment::take_snapshot(const std::vector<Extent>& runs, const Protections& protections) {
  Mapping first;
  if (!snapshot_.data()) {
    first = Mapping::attempt(-1, 0, mapping_.size(), mapping_.size() < kHugePage ? page_size() : kHugePage);
    if (!first.data()) return false;
    if (mostly_full(runs)) advise({first.data(), first.size()}, MADV_HUGEPAGE);
  }
  std::byte* const copy = first.data() ? first.data() : snapshot_.data();
  for (const Extent run : runs)
    for (const Extent part : private_.missing_from(run))
      copy_changes(part, copy + (part.data() - mapping_.data()), protections);
  if (first.data()) snapshot_ = std::move(first);
  return true;
}

// Private pages have been inherited like any others.
bool HeapSegment::become_snapshot(const Protections& protections) {
  new (&mutex_) std::mutex;  // another thread of the parent may have held it
  range_ = {};
  watch_ = nullptr;
  if (!shared_.exchange(false)) return true;
  bool complete = true;
  for (const Extent part : private_.missing_from(whole())) {
    if (snapshot_.data() &&
        move_mapped({snapshot_.data() + (part.data() - mapping_.data()), part.size()}, part.data())) {
      protections.apply_to(part);
      continue;
    }
    complete = false;
    (void)mmap(part.data(), part.size(), PROT_NONE, kAnonymous | MAP_FIXED, -1, 0);
  }
  drop_snapshot();
  return complete;
}

bool HeapSegment::leave_arena(const Protections& protections) {
  const Unwatched unwatched(*this, whole());
  drop_snapshot();
  for (const Extent part : private_.missing_from(whole())) {
    if (!map_again(part, MAP_PRIVATE)) return false;
    mark_private(part, Until::ever);
    for (Extent run : in_file(part)) {
      while (!run.empty()) {
        const Extent slice = overlap(run, {run.data(), align_up(run.data() + 1, kHugePage)});
        break_sharing(slice);
        arena_.give_back(range_of(slice));
        run = run.subspan(slice.size());
      }
    }
    protections.apply_to(part);
  }
  shared_ = false;
  trim();
  return true;
}

void HeapSegment::trim() {
  if (!shared()) arena_.give_back(range_);
}

// ---- Huge pages ----

void HeapSegment::collapse_full_pages(const std::function<void(const std::function<void()>&)>& under_lock) {
  for (size_t index = 0; index < collapsed_.size(); ++index) {
    const Extent pages = whole().subspan(index * kHugePage, kHugePage);
    if (collapsed_[index] || !all_resident(pages.first(page_size())) || !all_resident(pages)) continue;
    collapsed_[index] = true;
    advise(pages, kCollapse);
    if (!watch_) continue;
    under_lock([&] {
      if (collapsed_[index] && is_shared(pages)) watch_->map_as_huge_page(pages);
    });
  }
}

}  // namespace tutti::core
