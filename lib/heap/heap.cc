#include "lib/heap/heap.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <fstream>

#include "lib/base/clock.h"
#include "lib/base/host_mpi.h"
#include "lib/base/log.h"
#include "lib/base/thread.h"

namespace tutti::core {
namespace {

constexpr size_t kNoJob = SIZE_MAX;
std::atomic<size_t> jobs_limit{kNoJob}, jobs_ranks_on_host{1};
std::atomic<size_t> fewest_ranks_with_default_limit{kNoJob};  // on the host
std::atomic<bool> job_warns{true};

// Leaves room for a snapshot, should all of a host's ranks fork at once.
size_t default_limit(size_t ranks_on_host) {
  static const size_t memory = memory_room().total;
  return memory / 4 / ranks_on_host;
}

size_t shared_limit() {
  const size_t limit = jobs_limit, ranks = fewest_ranks_with_default_limit;
  return limit == kNoJob ? default_limit(1) : ranks == kNoJob ? limit : std::max(limit, default_limit(ranks));
}

// Why the heap would change what the program does; or empty.
std::string heap_obstacle() {
  // These leave registrations to UCX, libfabric or Open MPI's own hooks, which all watch madvise.
  constexpr std::array kWatchful{"Open MPI v", "MPICH Version", "Intel(R) MPI"};
  if (const auto mpi = host_mpi_version();
      mpi && std::ranges::none_of(kWatchful, [&](const char* name) { return mpi->starts_with(name); }))
    return text("the registration cache of this MPI (", *mpi, ") is not known to see its pages go");
  if (address_space_is_limited()) return "address space is limited (ulimit -v), and ranks would map each other's heaps";
  constexpr int kNeverOvercommit = 2;
  int policy = 0;
  std::ifstream("/proc/sys/vm/overcommit_memory") >> policy;
  if (policy == kNeverOvercommit) return "with vm.overcommit_memory=2, touching a shared page could raise SIGBUS";
  return "";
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
    [](void* data, void* to, size_t bytes) {
      Heap::get().move_contents(extent_at(data, bytes), static_cast<std::byte*>(to));
    },
    [](void* data) { return Heap::get().usable_size(data); },
    [](void* pages, size_t bytes) -> int { return Heap::get().discard(extent_at(pages, bytes)); },
    [](void* data, size_t bytes) { Heap::get().make_private(extent_at(data, bytes)); },
    [](void* pages, size_t bytes) { Heap::get().make_anonymous(extent_at(pages, bytes)); },
    [](void* pages, size_t bytes) { Heap::get().mark_replaced(extent_at(pages, bytes)); },
    [] { Heap::get().before_fork(); },
    [](int in_child) { Heap::get().after_fork(in_child); },
};

}  // namespace

// Reentrant, and keeps errno. A pin's or a segment's end may take other locks, so it comes after this one is free.
class Heap::Lock {
 public:
  explicit Lock(Heap& heap) : heap_(heap) {
    if (!heap_.locked_by_this_thread()) {
      heap_.mutex_.lock();
      heap_.holder_.store(pthread_self(), std::memory_order_relaxed);
    }
    if (heap_.lock_depth_++ == 0 && heap_.watch_ && heap_.watch_.load()->has_changes()) heap_.apply_watched_changes();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (--heap_.lock_depth_ == 0) {
      const auto retired = std::move(heap_.retired_);
      heap_.holder_.store({}, std::memory_order_relaxed);
      heap_.mutex_.unlock();
    }
    errno = errno_;
  }

 private:
  Heap& heap_;
  int errno_ = errno;
};

Heap::Heap() : shared_(listener()), private_(listener()) {}

Heap& Heap::get() {
  static Heap* const heap = [] {
    auto* made = new Heap;
    instance = made;
    region_source = made;
    HeapHooks* const preload = find_preload();
    if (preload && !preload->calls) {
      made->preload_ = preload;
      __atomic_store_n(&preload->calls, &kCalls, __ATOMIC_RELEASE);
    } else {
      pthread_atfork(
          kCalls.before_fork, [] { kCalls.after_fork(false); }, [] { kCalls.after_fork(true); });
    }
    return made;
  }();
  return *heap;
}

// A rank that is alone on its host gains only through a card. Of several jobs, the most generous counts.
void Heap::join(const Job& job) {
  const bool gains = job.ranks_on_host > 1 || job.has_cards;
  if (gains && !job.limit)
    fewest_ranks_with_default_limit = std::min<size_t>(fewest_ranks_with_default_limit, job.ranks_on_host);
  const size_t wanted = job.limit.value_or(0);
  if (const size_t before = jobs_limit; before == kNoJob || wanted > before) jobs_limit = wanted;
  jobs_ranks_on_host = std::max<size_t>(jobs_ranks_on_host, job.ranks_on_host);
  job_warns = job.warns;
  if (!instance && !find_preload()) return;
  Heap& heap = get();
  heap.may_turn_on_ = !heap.preload_;
  if (heap.preload_) heap.turn_on();
}

// Or leaves it off.
void Heap::turn_on() {
  if (shared_limit() == 0) return;
  std::string obstacle = heap_obstacle();
  const Arena arena = obstacle.empty() ? Arena::open() : Arena();
  if (obstacle.empty() && !arena) obstacle = "there is no shared memory";
  if (arena) start_tending();
  // Of threads that join at once, none may go on while the watch is being started.
  if (const std::lock_guard starting(watch_start_); arena && !watch_)
    watch_ = PageWatch::start([] { ++region_table_version; });
  // A caller of tutti_heap_alloc knows what it gets, and a caller of malloc does not.
  if (arena && preload_ && !watch_)
    obstacle =
        "it needs userfaultfd to see every change to its pages, which takes Linux 5.19, a container that allows "
        "the call, and no other user of it in the process";
  if (static std::atomic<bool> said; !obstacle.empty() && job_warns && !said.exchange(true))
    Log().warn("the heap stays off, so buffers are copied: ", obstacle);

  const Lock lock(*this);
  if (arena && !page_map_) {
    void* const page_map = mmap(nullptr, kHeapGranules, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page_map == MAP_FAILED) return;
    madvise(page_map, kHeapGranules, MADV_NOHUGEPAGE);
    page_map_ = static_cast<unsigned char*>(page_map);
  }
  arena_ = arena;
  if (!preload_) return;
  __atomic_store_n(&preload_->page_map, page_map_.load(), __ATOMIC_RELEASE);
  __atomic_store_n(&preload_->serves_from, obstacle.empty() ? kLeastBlock : SIZE_MAX, __ATOMIC_RELEASE);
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
  for (size_t granule = first; granule < first + count; ++granule)
    std::atomic_ref(page_map_.load()[granule]).store(ours);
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

// For a block of `bytes`, within `room`. Empty if it is beyond the limit, or if no segment can be made.
Extent Heap::find_room(size_t bytes, size_t room) {
  const bool allowed = arena_ && shared_.bytes_in_use() + bytes <= shared_limit();
  if (const Extent found = allowed ? shared_.find(room) : Extent(); !found.empty()) return found;
  // The dirty pages are of no use here, and must not add to the peak.
  shared_.purge_all();
  private_.purge_all();
  const auto segment = allowed && !address_space_is_limited() ? HeapSegment::sparse(room, arena_, watch_) : nullptr;
  if (!segment) return {};
  has_work_.notify_one();
  shared_.add(segment);
  mark(*segment, true);
  return segment->pages();
}

// `headroom` is the number of free bytes that should follow the block.
Heap::Placed Heap::place(size_t bytes, size_t alignment, size_t headroom) {
  constexpr size_t kMost = size_t{1} << 47, kColouredFrom = 256 << 10, kColourStep = size_t{17} * 64;
  if (locked_by_this_thread() || bytes > kMost || alignment > kMost || headroom > kMost) return {};
  const Lock lock(*this);
  // Arrays that all start at one place in a page would compete for the same sets of the first cache.
  const size_t colour = bytes < kColouredFrom ? 0 : ++colour_ * kColourStep % 4096 / alignment * alignment;
  const size_t size = round_up(colour + bytes, page_size());
  const size_t wanted = size + headroom + (alignment > page_size() ? alignment : 0);

  const Extent room = find_room(size, wanted);
  if (room.empty()) return {};

  const Extent pages(align_up(room.data(), alignment), size);
  Placed placed{pages.data() + colour, shared_.take(pages)};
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
  if (may_turn_on_ && may_turn_on_.exchange(false)) turn_on();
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
    if (!shared_.is_free(more) || shared_.bytes_in_use() + more.size() > shared_limit()) return false;
    pool.take(more);
    ticks_since_growth_ = 0;
  }
  pages = {pages.data(), new_end};
  if (new_end < old_end) pool.give_back({new_end, old_end});
  return true;
}

void Heap::move_contents(Extent from, std::byte* to) noexcept {
  constexpr size_t kSlice = 4 << 20;
  const size_t page = page_size();
  const auto move = [&](Extent run) {
    std::byte* kept_from = align_up(run.data(), page);
    for (std::byte* at = run.data(); at < end_of(run);) {
      const Extent piece = overlap(run, {at, align_up(at + 1, page)});
      if (!all_zeros(piece)) std::memcpy(to + (at - from.data()), at, piece.size());
      at = end_of(piece);
      if (at < kept_from + kSlice) continue;
      const Extent slice(std::exchange(kept_from, at), at);
      if (!discard(slice)) madvise(slice.data(), slice.size(), MADV_DONTNEED);
    }
  };
  try {
    std::ranges::for_each(segment_of(from.data())->touched(from), move);
  } catch (const std::bad_alloc&) {  // before anything has moved
    move(from);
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

// For the program's system calls. False if the pages are private anyway, or if the call is the heap's own.
template <class Change>
bool Heap::change_pages(Extent pages, Change change) noexcept try {
  if (locked_by_this_thread() || pages.empty() || align_down(pages.data(), page_size()) != pages.data()) return false;
  const Lock lock(*this);
  const std::shared_ptr<HeapSegment>* segment = shared_.segment_of(pages.data());
  if (!segment || pages.size() > Extent(pages.data(), end_of((*segment)->pages())).size()) return false;
  pages = widened(pages, page_size());
  forget_regions(pages);
  std::invoke(change, **segment, pages);
  return true;
} catch (const std::exception&) {
  return false;
}

bool Heap::discard(Extent pages) noexcept { return change_pages(pages, &HeapSegment::discard); }
void Heap::make_anonymous(Extent pages) noexcept { change_pages(pages, &HeapSegment::make_anonymous); }
void Heap::mark_replaced(Extent pages) noexcept { change_pages(pages, &HeapSegment::mark_replaced); }

void Heap::apply_watched_changes() noexcept try {
  for (const auto& [kind, all, destination] : watch_.load()->take_changes()) {
    forget_regions(all);
    for (const auto& [start, segment] : shared_.segments()) {
      const Extent pages = overlap(segment->pages(), all);
      if (pages.empty()) continue;
      segment->drop_snapshot();
      if (kind == PageWatch::Change::replaced) segment->mark_replaced(pages);
      if (kind == PageWatch::Change::moved_away) segment->mark_moved_away(pages);
    }
  }
} catch (const std::bad_alloc&) {
  lost_track_ = true;
  ++region_table_version;
}

void Heap::make_private(Extent memory) noexcept try {
  const Lock lock(*this);
  const Extent pages = block_around(memory);
  if (pages.empty()) return;
  forget_regions(pages);
  segment_of(pages.data())->withdraw(pages, HeapSegment::Until::freed);
} catch (const std::exception&) {  // a child that uses it then ends with SIGSEGV, and harms nobody
}

void Heap::withdraw(SharedPages& shared, Extent part) {
  auto& segment = static_cast<HeapSegment&>(shared);
  const Extent pages = widened(part, page_size());
  const Lock lock(*this);
  ++region_table_version;
  if (reserved_.contains(&segment)) return segment.move_to_fresh_pages();
  forget_regions(pages);
  segment.withdraw(pages, HeapSegment::Until::ever);
}

std::shared_ptr<Region> Heap::allocate_region(size_t bytes) {
  const auto end = [this](HeapSegment* ended) {
    const std::unique_ptr<HeapSegment> outlives_the_lock(ended);
    const Lock lock(*this);
    reserved_.erase(ended);
  };
  const std::shared_ptr<HeapSegment> segment(HeapSegment::reserved(bytes, Arena::open()).release(), end);
  auto region = std::make_shared<Region>(segment->pages().first(bytes), segment);
  const Lock lock(*this);
  reserved_.emplace(segment.get(), region);
  return region;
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
  if (block.empty() || lost_track_) return nullptr;
  if (const auto next = regions_.upper_bound(memory.data()); next != regions_.begin()) {
    const std::shared_ptr<Region>& known = std::prev(next)->second;
    if (encloses(known->memory(), memory)) return known;
  }
  // A little wider, so that a buffer that slides through its block needs few regions.
  const std::shared_ptr<HeapSegment> segment = segment_of(memory.data());
  Extent span = overlap(block, widened(memory, std::max(page_size(), std::bit_floor(memory.size()) / 8)));
  if (!segment->is_shared(span)) span = widened(memory, page_size());
  if (!segment->is_shared(span)) return nullptr;
  for (auto inner = regions_.lower_bound(span.data());
       inner != regions_.end() && end_of(inner->second->memory()) <= end_of(span); inner = regions_.erase(inner)) {
    retired_.push_back(std::move(inner->second));
    ++region_table_version;
  }
  return regions_[span.data()] = std::make_shared<Region>(span, segment);
}

std::vector<std::shared_ptr<Region>> Heap::regions() {
  const Lock lock(*this);
  std::vector<std::shared_ptr<Region>> all;
  all.reserve(regions_.size());
  for (const auto& entry : regions_) all.push_back(entry.second);
  return all;
}

// False if a call is using the segment.
bool Heap::leave_arena(HeapSegment& segment) {
  forget_regions(segment.pages());
  retired_.clear();  // nothing is pinned, so no other lock is taken
  const auto reserved = reserved_.find(&segment);
  const bool idle = reserved == reserved_.end() ? segment.regions == 0 : reserved->second.use_count() <= 1;
  ++region_table_version;
  return idle && segment.leave_arena(at_fork_);
}

// Where memory is too short for snapshots, the parent gives up sharing, and the kernel copies on write.
void Heap::take_snapshots() {
  std::map<HeapSegment*, std::vector<Extent>> contents;
  for (const auto& [start, segment] : shared_.segments()) {
    std::vector<Extent>& runs = contents[segment.get()];
    for (const Extent pages : shared_.in_use(*segment))
      std::ranges::copy(segment->touched(pages), std::back_inserter(runs));
  }
  for (const auto& [segment, region] : reserved_)
    if (segment->shared()) contents[segment] = segment->touched(segment->pages());
  if (contents.empty()) return;

  size_t bytes = 0;
  for (const auto& [segment, runs] : contents) bytes += total_bytes(runs);
  const bool roomy = bytes * jobs_ranks_on_host <= memory_room().available / 3 * 2;
  at_fork_ = Protections::now();
  has_snapshots_ = true;
  for (const auto& [segment, runs] : contents) {
    if (roomy && segment->take_snapshot(runs, at_fork_)) continue;
    if (pages_may_be_pinned() || !leave_arena(*segment)) segment->take_snapshot(runs, at_fork_);
  }
  shared_.hand_over_private_segments(private_);
}

void Heap::before_fork() noexcept {
  const Lock lock(*this);
  ++lock_depth_;  // until after_fork()
  make_private(extent_at(__builtin_frame_address(0), 1));
  try {
    take_snapshots();
  } catch (const std::bad_alloc&) {
    drop_snapshots();  // which may be out of date; the child says that it has none
  }
  ticks_since_fork_ = 0;
}

void Heap::after_fork(bool in_child) noexcept {
  if (!locked_by_this_thread()) return;  // the heap was made during this fork
  const Lock lock(*this);
  --lock_depth_;
  if (!in_child) {
    if (has_snapshots_) start_tending();
    return has_work_.notify_one();
  }
  bool complete = true;
  each_segment([&](HeapSegment& segment) { complete &= segment.become_snapshot(at_fork_); });
  if (!complete) dprintf(STDERR_FILENO, "tutti: there was no memory to give this child its parent's large blocks\n");
  shared_.hand_over_private_segments(private_);

  // The pins, the arena and the thread are the parent's. Ending a pin here would end it there.
  new (&regions_) decltype(regions_);
  new (&retired_) decltype(retired_);
  new (&has_work_) std::condition_variable;
  ++region_table_version;
  arena_ = {};
  watch_ = nullptr;
  new (&watch_start_) std::mutex;
  tended_ = has_snapshots_ = false;
  jobs_limit = fewest_ranks_with_default_limit = kNoJob;
  jobs_ranks_on_host = 1;
  if (preload_) preload_->serves_from = SIZE_MAX;
}

void Heap::each_segment(const std::function<void(HeapSegment&)>& visit) {
  for (const PagePool* pool : {&shared_, &private_})
    for (const auto& [start, segment] : pool->segments()) visit(*segment);
  for (const auto& [segment, region] : reserved_) visit(*segment);
}

void Heap::drop_snapshots() {
  each_segment(&HeapSegment::drop_snapshot);
  has_snapshots_ = false;
}

void Heap::start_tending() try {
  if (!tended_.exchange(true)) quiet_thread("tutti-heap", [this] { release_idle_pages(); }).detach();
} catch (const std::exception&) {  // the heap works without, and the next job or fork tries again
  tended_ = false;
}

// The heap's thread. It gives back pages and snapshots that have lain unused for a second, and looks for huge pages:
// often after the heap has grown, and then ever more seldom.
void Heap::release_idle_pages() {
  constexpr unsigned kTicksPerSecond = 4, kMostTicksBetweenLooks = 64;
  const bool collapse = huge_pages_allowed();
  for (unsigned tick = 1;; ++tick) {
    {
      std::unique_lock sleep(mutex_);
      has_work_.wait(sleep,
                     [&] { return has_snapshots_ || !shared_.segments().empty() || !private_.segments().empty(); });
    }
    std::this_thread::sleep_for(1000ms / kTicksPerSecond);
    std::vector<std::weak_ptr<HeapSegment>> to_look_at;
    try {
      const Lock lock(*this);
      if (tick % kTicksPerSecond == 0) {
        shared_.decay();
        private_.decay();
        each_segment(&HeapSegment::trim);
      }
      if (++ticks_since_fork_ == kTicksPerSecond) drop_snapshots();
      const bool look = std::has_single_bit(++ticks_since_growth_) || tick % kMostTicksBetweenLooks == 0;
      if (collapse && look)
        for (const auto& [start, segment] : shared_.segments()) to_look_at.push_back(segment);
    } catch (const std::exception&) {  // until the next tick
    }
    const auto under_lock = [this](const std::function<void()>& work) {
      const Lock lock(*this);
      work();
    };
    for (const auto& one : to_look_at)
      if (const auto segment = one.lock()) segment->collapse_full_pages(under_lock);
  }
}

}  // namespace tutti::core
