#include "lib/memory/registration_cache.h"

#include <semaphore.h>

#include <algorithm>
#include <array>
#include <bit>

#include "lib/base/thread.h"
#include "lib/memory/watched_ranges.h"

namespace tutti::core {
namespace {

// A smaller buffer is copied about as quickly as it is looked up.
constexpr size_t kLeastCachedBytes = 64 << 10;
// Paging on demand costs each call a walk over the buffer's pages, and a round trip to the card.
constexpr size_t kLeastOnDemandBytes = 1 << 20;

OrdinaryAccess worthwhile(OrdinaryAccess access, Extent buffer) {
  return {access.pin, access.page_on_demand && buffer.size() >= kLeastOnDemandBytes};
}

class RegistrationCache {
 public:
  // Never destroyed: any copy of the descriptor keeps the watch alive, and munmap would then wait for a listener
  // that has gone. A forked child has neither its threads nor its watch, and starts afresh.
  static RegistrationCache* existing() {
    RegistrationCache* const cache = current;
    return cache && cache->born_ == fork_depth ? cache : nullptr;
  }
  static RegistrationCache& instance() {
    RegistrationCache* before = current;
    if (RegistrationCache* cache = existing()) return *cache;
    auto fresh = std::make_unique<RegistrationCache>();
    return current.compare_exchange_strong(before, fresh.get()) ? *fresh.release() : *before;
  }

  CachedBuffer find(Extent buffer, OrdinaryAccess access, bool counts) {
    access.pin &= !unavailable_;
    if (!access.pin && !access.page_on_demand) return {};
    const std::lock_guard lock(mutex_);
    const Time now = Clock::now();
    for (Entry& entry : entries()) {
      if (!entry.region || entry.stale || !encloses(entry.region->memory(), buffer)) continue;
      const bool on_demand = entry.region->on_demand();
      if (!(on_demand ? access.page_on_demand : access.pin)) continue;
      // By now the address may have memory that can be watched.
      if (on_demand ? access.pin && now - entry.added > 10s : !watched_->unchanged(slot_of(entry), buffer)) {
        retire(entry);
        continue;
      }
      entry.used = now;
      entry.reused |= counts;
      return {entry.region};
    }
    Candidate& candidate = candidate_for(buffer);
    return {nullptr, counts && ++candidate.uses >= candidate.needed};
  }

  std::shared_ptr<Region> add(Extent buffer, OrdinaryAccess access) {
    evict([&](const Entry& entry) { return encloses(buffer, entry.region->memory()) || (full() && idle(entry, 1s)); });
    const std::lock_guard lock(mutex_);
    if (full()) return back_off(buffer), nullptr;
    Entry& entry = *std::ranges::find(entries_, nullptr, &Entry::region);
    const bool watched = access.pin && start() && watched_->watch(slot_of(entry), buffer);
    if (!watched && !access.page_on_demand) return back_off(buffer), nullptr;
    entry = {std::make_shared<Region>(buffer, watched ? Region::Kind::watched : Region::Kind::on_demand)};
    candidate_for(buffer).uses = 0;
    reached_ = std::max(reached_, slot_of(entry) + 1);
    ++size_;
    return entry.region;
  }

  void evict_idle(Duration time) {
    evict([&](const Entry& entry) { return idle(entry, time); });
  }

  void unpin(const void* device) {
    const std::lock_guard releasing(releasing_);
    std::array<std::shared_ptr<Region>, kMostEntries> all;
    {
      const std::lock_guard lock(mutex_);
      std::ranges::transform(entries(), all.begin(), &Entry::region);
    }
    for (const auto& region : all)
      if (region) region->unpin(device);
  }

 private:
  static constexpr size_t kMostEntries = WatchedRanges::kSlots;
  struct Entry {
    std::shared_ptr<Region> region;  // null in a free slot
    Time added = Clock::now(), used = added;
    bool reused = false, stale = false;
  };
  struct Candidate {
    const std::byte* start = nullptr;  // the length of a v form's buffer changes from call to call
    unsigned uses = 0, needed = 2;
  };

  static bool idle(const Entry& entry, Duration time) {
    return entry.region.use_count() == 1 && Clock::now() - entry.used >= time;
  }

  // ---- Under the mutex ----

  std::span<Entry> entries() { return std::span(entries_).first(reached_); }
  size_t slot_of(const Entry& entry) const { return &entry - entries_.data(); }
  bool full() const { return size_ == kMostEntries; }

  // Each set keeps its latest first, so that buffers which take turns do not push each other out.
  Candidate& candidate_for(Extent buffer) {
    auto& set = candidates_[std::bit_cast<uint64_t>(buffer.data()) * 0x9e3779b97f4a7c15 >> 56];
    auto* const found = std::ranges::find(set.begin(), set.end() - 1, buffer.data(), &Candidate::start);
    if (found->start != buffer.data()) *found = {buffer.data()};
    std::rotate(set.begin(), found, found + 1);
    return set.front();
  }

  // Temporaries that come and go at one address, or a length that keeps growing, look like a buffer that is used again.
  void back_off(Extent buffer) {
    constexpr unsigned kMostNeeded = 1024;
    Candidate& candidate = candidate_for(buffer);
    candidate = {buffer.data(), 0, std::min(2 * candidate.needed, kMostNeeded)};
  }

  void retire(Entry& entry) {
    if (std::exchange(entry.stale, true)) return;
    if (!entry.reused) back_off(entry.region->memory());
    if (watched_) sem_post(&retired_);
  }

  bool start() {
    if (watched_ || unavailable_) return !unavailable_;
    std::optional<Userfault> events = Userfault::open(Userfault::Pages::anonymous);
    if (!events) return unavailable_ = true, false;
    sem_init(&retired_, 0, 0);
    watched_ = std::make_unique<WatchedRanges>(std::move(*events));
    try {
      quiet_thread("tutti-unpin", [this] { release_retired(); }).detach();
      quiet_thread("tutti-pins", [this] { listen(); }).detach();
    } catch (...) {
      unavailable_ = true;
      throw;
    }
    return true;
  }

  // ---- Without it ----

  template <class Goes>
  void evict(Goes goes) {
    const std::lock_guard releasing(releasing_);
    std::array<std::shared_ptr<Region>, kMostEntries> dropped;
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries()) {
      if (!entry.region) continue;
      const size_t slot = slot_of(entry);
      const bool watched = !entry.region->on_demand();
      if (!entry.stale && !(watched && (unavailable_ || watched_->changed(slot))) && !goes(entry)) continue;
      retire(entry);
      if (watched) watched_->forget(slot);
      dropped[slot] = std::move(entry.region);
      --size_;
    }
  }

  void listen() {
    watched_->listen([this] { sem_post(&retired_); });
    unavailable_ = true;
    sem_post(&retired_);
  }

  // A pin keeps pages that the program has given up, so it goes at once.
  void release_retired() {
    for (;;)
      if (sem_wait(&retired_) == 0) evict([](const Entry& /*entry*/) { return false; });
  }

  static inline std::atomic<RegistrationCache*> current{nullptr};
  const unsigned born_ = fork_depth;
  std::atomic<bool> unavailable_{false};
  std::unique_ptr<WatchedRanges> watched_;
  sem_t retired_{};
  std::mutex releasing_;  // is held until dropped regions have ended
  std::mutex mutex_;
  std::array<Entry, kMostEntries> entries_;
  size_t size_ = 0, reached_ = 0;  // how many are in use, and how far they have ever reached
  std::array<std::array<Candidate, 4>, 256> candidates_;
};

}  // namespace

CachedBuffer find_cached_buffer(Extent buffer, OrdinaryAccess access, bool counts) noexcept try {
  // The heap ends any watch on its own addresses, even where the program has put other pages.
  const RegionSource* const heap = region_source;
  if (buffer.size() < kLeastCachedBytes || (heap && heap->holds(buffer.data()))) return {};
  return RegistrationCache::instance().find(buffer, worthwhile(access, buffer), counts);
} catch (const std::bad_alloc&) {
  return {};
}

std::shared_ptr<Region> add_cached_buffer(Extent buffer, OrdinaryAccess access) noexcept try {
  return RegistrationCache::instance().add(buffer, worthwhile(access, buffer));
} catch (const std::exception&) {  // for want of memory or a thread, it is copied
  return nullptr;
}

void evict_cached_buffers(Duration idle) noexcept {
  if (RegistrationCache* cache = RegistrationCache::existing()) cache->evict_idle(idle);
}

void unpin_cached_buffers(const void* device) noexcept {
  if (RegistrationCache* cache = RegistrationCache::existing()) cache->unpin(device);
}

}  // namespace tutti::core
