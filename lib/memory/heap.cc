#include "lib/memory/heap.h"

#include <dlfcn.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <fstream>

#include "lib/base/clock.h"
#include "lib/base/thread.h"

namespace tutti::core {
namespace {

constexpr size_t kNoJob = SIZE_MAX;
std::atomic<size_t> jobs_limit{kNoJob};

// Leaves room for a snapshot, should all of a host's ranks fork at once.
size_t default_limit(size_t ranks_on_host) {
  static const size_t memory = sysconf(_SC_PHYS_PAGES) * page_size();
  return memory / 4 / ranks_on_host;
}

size_t shared_limit() {
  const size_t limit = jobs_limit;
  return limit == kNoJob ? default_limit(1) : limit;
}

bool huge_pages_allowed() {
  std::string modes;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), modes);
  return modes.find("[never]") == std::string::npos;
}

Extent extent_at(void* data, size_t bytes) { return {static_cast<std::byte*>(data), bytes}; }

bool all_zeros(Extent extent) {
  return extent[0] == std::byte{0} && std::memcmp(extent.data(), extent.data() + 1, extent.size() - 1) == 0;
}

HeapHooks* find_preload() { return static_cast<HeapHooks*>(dlsym(RTLD_DEFAULT, TUTTI_HEAP_HOOKS)); }

constexpr HeapCalls kCalls{
    [](size_t bytes, size_t alignment, int zeroed) -> void* { return Heap::get().allocate(bytes, alignment, zeroed); },
    [](void* data) -> int { return Heap::get().release(data); },
    [](void* data, size_t bytes) -> void* { return Heap::get().resize(data, bytes); },
    [](void* data) { return Heap::get().usable_size(data); },
    [](void* pages, size_t bytes) -> int { return Heap::get().discard(extent_at(pages, bytes)); },
    [](void* data, size_t bytes) { Heap::get().make_private(extent_at(data, bytes)); },
    [] { Heap::get().before_fork(); },
    [](int in_child) { Heap::get().after_fork(in_child); },
};

// How often this thread holds the heap's lock. What it asks of the heap meanwhile comes from the heap's own containers
// or from a handler of fork.
thread_local unsigned lock_depth = 0;

}  // namespace

// Reentrant, and keeps errno. A pin's or a segment's end may take other locks, so it comes after this one is free.
class Heap::Lock {
 public:
  explicit Lock(Heap& heap) : heap_(heap) {
    if (lock_depth++ == 0) heap_.mutex_.lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (--lock_depth == 0) {
      const auto retired = std::move(heap_.retired_);
      heap_.mutex_.unlock();
    }
    errno = errno_;
  }

 private:
  Heap& heap_;
  int errno_ = errno;
};

Heap::Heap()
    : atlas_(-1, 0, kHeapGranules, page_size()),
      arena_(SparseArena::open()),
      shared_(listener()),
      private_(listener()) {}

Heap& Heap::get() {
  static Heap* const heap = [] {
    auto* made = new Heap;
    instance = made;
    HeapHooks* const preload = find_preload();
    if (preload && !preload->calls) {
      made->preload_ = preload;
      __atomic_store_n(&preload->calls, &kCalls, __ATOMIC_RELEASE);
      __atomic_store_n(&preload->atlas, made->atlas(), __ATOMIC_RELEASE);
    } else {
      pthread_atfork(
          kCalls.before_fork, [] { kCalls.after_fork(false); }, [] { kCalls.after_fork(true); });
    }
    return made;
  }();
  return *heap;
}

// A rank that is alone on its host has nobody to share with. Of several jobs, the most generous counts.
void Heap::join(std::optional<size_t> limit, size_t ranks_on_host) {
  const size_t wanted = limit.value_or(ranks_on_host > 1 ? default_limit(ranks_on_host) : 0);
  if (const size_t before = jobs_limit; before == kNoJob || wanted > before) jobs_limit = wanted;
  if (!instance && !find_preload()) return;
  Heap& heap = get();
  const SparseArena arena = SparseArena::open();
  const Lock lock(heap);
  heap.arena_ = arena;
  if (heap.preload_) __atomic_store_n(&heap.preload_->serves_from, kLeastBlock, __ATOMIC_RELEASE);
}

PagePool::Listener Heap::listener() {
  return {[this](Extent pages) { forget_regions(pages); },
          [this](std::shared_ptr<HeapSegment> segment) {
            mark(*segment, false);
            retired_.push_back(std::move(segment));
          }};
}

void Heap::mark(const HeapSegment& segment, bool ours) {
  const size_t first = heap_granule(segment.whole().data()), count = segment.whole().size() >> kHeapGranuleBits;
  for (size_t granule = first; granule < first + count; ++granule) std::atomic_ref(atlas()[granule]).store(ours);
  ++region_table_version;
}

std::shared_ptr<HeapSegment> Heap::segment_of(std::byte* address) {
  const Lock lock(*this);
  return *pool_of(address).segment_of(address);
}

// The pages of the block that holds all of `memory`, or none.
Extent Heap::block_around(Extent memory) const {
  const auto next = blocks_.upper_bound(memory.data());
  if (next == blocks_.begin()) return {};
  const Extent pages = std::prev(next)->second;
  return encloses(pages, memory) && !memory.empty() ? pages : Extent();
}

// Empty if no segment can be made.
Extent Heap::find_room(PagePool& pool, size_t bytes) try {
  if (const Extent room = pool.find(bytes); !room.empty()) return room;
  // The dirty pages are of no use here, and must not add to the peak.
  shared_.purge_all();
  private_.purge_all();
  const auto segment = std::make_shared<HeapSegment>(bytes, &pool == &shared_ ? &arena_ : nullptr);
  has_segments_.notify_one();
  pool.add(segment);
  mark(*segment, true);
  return segment->pages();
} catch (const std::exception&) {
  return {};
}

// `headroom` is the number of free bytes that should follow the block.
Heap::Placed Heap::place(size_t bytes, size_t alignment, size_t headroom) {
  constexpr size_t kMost = size_t{1} << 47, kColouredFrom = 256 << 10, kColourStep = size_t{17} * 64;
  if (lock_depth || bytes > kMost || alignment > kMost || headroom > kMost) return {};
  if (!tended_ && !tended_.exchange(true)) start_tending();
  const Lock lock(*this);
  // Arrays that all start at one place in a page would compete for the same sets of the first cache.
  const size_t colour = bytes < kColouredFrom ? 0 : ++colour_ * kColourStep % 4096 / alignment * alignment;
  const size_t size = round_up(colour + bytes, page_size());
  const size_t wanted = size + headroom + (alignment > page_size() ? alignment : 0);

  Extent room;
  if (arena_ && shared_.bytes_in_use() + size <= shared_limit()) room = find_room(shared_, wanted);
  if (room.empty()) room = find_room(private_, wanted);
  if (room.empty()) return {};

  const Extent pages(align_up(room.data(), alignment), size);
  Placed placed{pages.data() + colour, pool_of(pages.data()).take(pages)};
  blocks_.emplace(placed.data, pages);
  if (placed.dirty.size() != 1 || placed.dirty[0].size() != size) ticks_since_growth_ = 0;
  return placed;
}

// Small runs are simply written. In a large one, pages that its last owner never touched must stay untouched.
void Heap::clear(const std::vector<Extent>& dirty) {
  constexpr size_t kLarge = 1 << 20;
  const size_t page = page_size();
  for (const Extent run : dirty) {
    if (run.size() < kLarge) {
      std::memset(run.data(), 0, run.size());
      continue;
    }
    for (const Extent part : segment_of(run.data())->touched(run))
      for (size_t at = 0; at < part.size(); at += page)
        if (!all_zeros(part.subspan(at, page))) std::memset(&part[at], 0, page);
  }
}

std::byte* Heap::allocate(size_t bytes, size_t alignment, bool zeroed) noexcept try {
  const Placed placed = place(bytes, alignment, 0);
  if (zeroed) clear(placed.dirty);
  return placed.data;
} catch (const std::exception&) {
  return nullptr;
}

bool Heap::release(void* data) noexcept try {
  const Lock lock(*this);
  const auto block = blocks_.extract(static_cast<std::byte*>(data));
  if (block) pool_of(block.key()).give_back(block.mapped());
  return !block.empty();
} catch (const std::exception&) {
  return true;  // and its pages are lost
}

size_t Heap::usable_size(void* data) noexcept {
  const Lock lock(*this);
  const auto block = blocks_.find(static_cast<std::byte*>(data));
  return block == blocks_.end() ? 0 : end_of(block->second) - block->first;
}

bool Heap::resize_in_place(std::byte* data, size_t bytes) {
  const Lock lock(*this);
  Extent& pages = blocks_.at(data);
  PagePool& pool = pool_of(data);
  if (bytes > segment_of(data)->pages().size()) return false;
  std::byte *const old_end = end_of(pages), *const new_end = align_up(data + bytes, page_size());
  if (new_end > old_end) {
    const Extent more(old_end, new_end);
    if (!pool.is_free(more) || (&pool == &shared_ && pool.bytes_in_use() + more.size() > shared_limit())) return false;
    pool.take(more);
    ticks_since_growth_ = 0;
  }
  pages = {pages.data(), new_end};
  if (new_end < old_end) pool.give_back({new_end, old_end});
  return true;
}

// To zeros, and in slices that are discarded one by one, so that a large block is never in memory twice.
void Heap::move_contents(Extent from, std::byte* to) {
  constexpr size_t kSlice = 4 << 20;
  const size_t page = page_size();
  for (const Extent run : segment_of(from.data())->touched(from)) {
    std::byte* kept_from = align_up(run.data(), page);
    for (std::byte* at = run.data(); at < end_of(run);) {
      const Extent piece(at, align_up(at + 1, page));
      if (!all_zeros(piece)) std::memcpy(to + (at - from.data()), at, piece.size());
      at = end_of(piece);
      if (at >= kept_from + kSlice) discard({std::exchange(kept_from, at), at});
    }
  }
}

// A block that grows once is likely to grow again, so it moves to where there is room.
std::byte* Heap::resize(void* data, size_t bytes) noexcept try {
  const Extent old = extent_at(data, usable_size(data));
  if (old.empty()) return nullptr;
  if (resize_in_place(old.data(), bytes)) return old.data();
  Placed placed = place(bytes, 1, 3 * bytes);
  if (!placed.data) placed = place(bytes, 1, 0);
  if (!placed.data) return nullptr;
  clear(placed.dirty);
  move_contents(old, placed.data);
  release(data);
  return placed.data;
} catch (const std::exception&) {
  return nullptr;
}

bool Heap::discard(Extent pages) noexcept try {
  if (lock_depth || align_down(pages.data(), page_size()) != pages.data()) return false;
  const Lock lock(*this);
  if (block_around(pages).empty()) return false;
  pool_of(pages.data()).discard(widened(pages, page_size()));
  return true;
} catch (const std::exception&) {
  return false;
}

void Heap::make_private(Extent memory) noexcept try {
  const Lock lock(*this);
  if (const Extent pages = block_around(memory); !pages.empty())
    segment_of(pages.data())->withdraw(pages, HeapSegment::Until::freed);
} catch (const std::exception&) {  // a child that uses it then ends with SIGSEGV, and harms nobody
}

// Calls that are under way keep theirs, whose own pages are not among these.
void Heap::forget_regions(Extent pages) {
  for (auto next = regions_.lower_bound(end_of(pages)); next != regions_.begin();) {
    const auto region = std::prev(next);
    if (end_of(region->second->memory()) <= pages.data()) break;
    retired_.push_back(std::move(region->second));
    regions_.erase(region);
    ++region_table_version;
  }
}

std::shared_ptr<Region> Heap::region_for(Extent memory) {
  const Lock lock(*this);
  const Extent block = block_around(memory);
  if (block.empty()) return nullptr;
  if (const auto next = regions_.upper_bound(memory.data()); next != regions_.begin()) {
    const std::shared_ptr<Region>& known = std::prev(next)->second;
    // One that is left from an earlier block keeps its pins, but must not spread a neighbour's withdrawal.
    if (known->generation() != 0 && !encloses(block, known->memory()))
      forget_regions(known->memory());
    else if (encloses(known->memory(), memory))
      return known;
  }
  // A little wider, so that a buffer that slides through its block needs few regions.
  const Extent span = overlap(block, widened(memory, std::max(page_size(), std::bit_floor(memory.size()) / 8)));
  for (auto inner = regions_.lower_bound(span.data());
       inner != regions_.end() && end_of(inner->second->memory()) <= end_of(span); inner = regions_.erase(inner)) {
    retired_.push_back(std::move(inner->second));
    ++region_table_version;
  }
  return regions_[span.data()] = std::make_shared<Region>(span, segment_of(span.data()));
}

std::vector<std::shared_ptr<Region>> Heap::regions() {
  const Lock lock(*this);
  std::vector<std::shared_ptr<Region>> all;
  all.reserve(regions_.size());
  for (const auto& entry : regions_) all.push_back(entry.second);
  return all;
}

void Heap::before_fork() noexcept {
  const Lock lock(*this);
  ++lock_depth;  // until after_fork()
  make_private(extent_at(__builtin_frame_address(0), 1));
  for (const auto& [start, segment] : shared_.segments()) segment->take_snapshot(shared_.in_use(*segment));
  ticks_since_fork_ = 0;
}

void Heap::after_fork(bool in_child) noexcept {
  if (lock_depth == 0) return;  // the heap was made during this fork
  const Lock lock(*this);
  --lock_depth;
  if (!in_child) return;
  bool complete = true;
  for (const auto& [start, segment] : shared_.segments()) complete &= segment->become_snapshot();
  if (!complete) dprintf(STDERR_FILENO, "tutti: there was no memory to give this child its parent's large blocks\n");
  private_.absorb(shared_);

  // The pins, the arena and the thread are the parent's. Ending a pin here would end it there.
  new (&regions_) decltype(regions_);
  new (&has_segments_) std::condition_variable;
  ++region_table_version;
  arena_ = {};
  tended_ = false;
  jobs_limit = kNoJob;
  if (preload_) preload_->serves_from = SIZE_MAX;
}

void Heap::start_tending() try {
  quiet_thread("tutti-heap", [this] { tend(); }).detach();
} catch (const std::system_error&) {  // the heap works without, and the next block tries again
  tended_ = false;
}

// The heap's thread. It gives back pages and snapshots that have lain unused for a second, and looks for huge pages:
// often after the heap has grown, and then ever more seldom.
void Heap::tend() {
  constexpr unsigned kTicksPerSecond = 4, kMostTicksBetweenLooks = 64;
  const bool collapse = huge_pages_allowed();
  for (unsigned tick = 1;; ++tick) {
    {
      std::unique_lock sleep(mutex_);
      has_segments_.wait(sleep, [&] { return !shared_.segments().empty() || !private_.segments().empty(); });
    }
    std::this_thread::sleep_for(1000ms / kTicksPerSecond);
    std::vector<std::weak_ptr<HeapSegment>> to_look_at;
    try {
      const Lock lock(*this);
      if (tick % kTicksPerSecond == 0) {
        shared_.decay();
        private_.decay();
      }
      const bool forks_have_ended = ++ticks_since_fork_ == kTicksPerSecond;
      const bool look = std::has_single_bit(++ticks_since_growth_) || tick % kMostTicksBetweenLooks == 0;
      for (const auto& [start, segment] : shared_.segments()) {
        if (forks_have_ended) segment->drop_snapshot();
        if (collapse && look) to_look_at.push_back(segment);
      }
    } catch (const std::exception&) {  // until the next tick
    }
    for (const auto& one : to_look_at)
      if (const auto segment = one.lock()) segment->collapse_full_pages();
  }
}

}  // namespace tutti::core
