#include "lib/memory/registration_cache.h"

#include <semaphore.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>

#include "lib/base/thread.h"
#include "lib/memory/address_space.h"
#include "lib/memory/userfault.h"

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
  // Never destroyed. A forked child has neither its threads nor its watch, and starts afresh.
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
    std::unique_lock lock(mutex_);
    Entry* entry = entry_around(buffer, access);
    if (!entry) {
      Candidate& candidate = candidate_for(buffer);
      return {nullptr, counts && ++candidate.uses >= candidate.needed};
    }
    if (!entry->region->on_demand()) {
      lock.unlock();
      const bool settled = events_->settled(buffer.data());
      lock.lock();
      if (!(entry = entry_around(buffer, {.pin = true}))) return {};
      if (!settled) return retire(*entry), CachedBuffer();
    }
    entry->used = Clock::now();
    entry->reused |= counts;
    return {entry->region};
  }

  std::shared_ptr<Region> add(Extent buffer, OrdinaryAccess access) {
    evict([&](const Entry& entry) { return encloses(buffer, entry.region->memory()) || (full() && idle(entry, 1s)); });
    const bool watched = access.pin && start() && watch_mappings(buffer);
    std::shared_ptr<Region> region;
    if (watched || access.page_on_demand)
      region = std::make_shared<Region>(buffer, watched ? Region::Kind::watched : Region::Kind::on_demand);
    const std::lock_guard lock(mutex_);
    if (!region || full()) return back_off(buffer), nullptr;
    candidate_for(buffer).uses = 0;
    entries_.at(size_++) = {region, Clock::now()};
    return region;
  }

  void evict_idle(Duration time) {
    evict([&](const Entry& entry) { return idle(entry, time); });
  }

  void unpin(const void* device) {
    std::array<std::shared_ptr<Region>, kMostEntries> all;
    {
      const std::scoped_lock lock(releasing_, mutex_);
      std::ranges::transform(entries(), all.begin(), &Entry::region);
    }
    for (const auto& region : all)
      if (region) region->unpin(device);
  }

 private:
  static constexpr size_t kMostEntries = 256;
  struct Entry {
    std::shared_ptr<Region> region;
    Time used;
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

  std::span<Entry> entries() { return std::span(entries_).first(size_); }
  bool full() const { return size_ == kMostEntries; }

  Entry* entry_around(Extent buffer, OrdinaryAccess access) {
    for (Entry& entry : entries())
      if (!entry.stale && encloses(entry.region->memory(), buffer) &&
          (entry.region->on_demand() ? access.page_on_demand : access.pin))
        return &entry;
    return nullptr;
  }

  Candidate& candidate_for(Extent buffer) {
    Candidate& candidate = candidates_[std::bit_cast<uint64_t>(buffer.data()) * 0x9e3779b97f4a7c15 >> 54];
    if (candidate.start != buffer.data()) candidate = {buffer.data()};
    return candidate;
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
    sem_post(&retired_);
  }

  // ---- Without it ----

  template <class Goes>
  void evict(Goes goes) {
    const std::lock_guard releasing(releasing_);
    std::array<std::shared_ptr<Region>, kMostEntries> dropped;
    const std::lock_guard lock(mutex_);
    for (size_t index = size_; index-- > 0;) {
      Entry& entry = entries_[index];
      if (!entry.stale && !goes(entry)) continue;
      if (!entry.stale && !entry.reused) back_off(entry.region->memory());
      dropped[index] = std::move(entry.region);
      entry = std::exchange(entries_[--size_], {});
    }
  }

  bool start() {
    const std::lock_guard releasing(releasing_);
    if (std::exchange(tried_, true)) return started_;
    unavailable_ = !(events_ = Userfault::open(Userfault::Pages::anonymous));
    if (unavailable_) return false;
    sem_init(&retired_, 0, 0);
    quiet_thread("tutti-unpin", [this] { release_retired(); }).detach();
    quiet_thread("tutti-pins", [this] { listen(); }).detach();
    return started_ = true;
  }

  // Whole mappings are watched, because mremap refuses a range that has been split.
  bool watch_mappings(Extent buffer) const {
    std::byte* next = buffer.data();
    any_mapped_area([&](const MappedArea& area) {
      if (end_of(area.pages) <= next) return false;
      const bool anonymous = !area.shared && !area.has_file &&
                             (area.name.empty() || area.name == "[heap]" || area.name.starts_with("[anon:"));
      if (area.pages.data() > next || !anonymous || !(area.access & PROT_WRITE) || !events_->watch(area.pages))
        return true;
      next = end_of(area.pages);
      return next >= end_of(buffer);
    });
    return next >= end_of(buffer);
  }

  // An event is read under the mutex, so that no lookup comes between its thread's going on and its effect here.
  void listen() {
    while (events_->await_event()) {
      const std::lock_guard lock(mutex_);
      const auto change = events_->read_event();
      if (!change) continue;
      for (Entry& entry : entries())
        if (!overlap(entry.region->memory(), change->pages).empty()) retire(entry);
    }
    unavailable_ = true;
  }

  // A pin keeps pages that the program has given up, so it goes at once.
  void release_retired() {
    for (;;)
      if (sem_wait(&retired_) == 0) evict([](const Entry& /*entry*/) { return false; });
  }

  static inline std::atomic<RegistrationCache*> current{nullptr};
  const unsigned born_ = fork_depth;
  std::atomic<bool> unavailable_{false};
  bool tried_ = false, started_ = false;
  std::optional<Userfault> events_;
  sem_t retired_{};
  std::mutex releasing_;  // is held until dropped regions have ended
  // Its holder must not allocate or free, which could wait for an event to be read.
  std::mutex mutex_;
  std::array<Entry, kMostEntries> entries_;
  size_t size_ = 0;
  std::array<Candidate, 1024> candidates_;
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
