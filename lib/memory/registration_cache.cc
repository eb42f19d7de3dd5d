#include "lib/memory/registration_cache.h"

#include <semaphore.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cinttypes>
#include <cstdio>
#include <fstream>

#include "lib/base/thread.h"
#include "lib/memory/userfault.h"

namespace tutti::core {
namespace {

// A smaller buffer is copied about as quickly as it is looked up.
constexpr size_t kLeastCachedBytes = 64 << 10;

class RegistrationCache {
 public:
  using Bytes = std::span<std::byte>;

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

  CachedBuffer find(Bytes buffer, bool counts) {
    if (unavailable_) return {};
    std::unique_lock lock(mutex_);
    if (!entry_around(buffer)) {
      Candidate& candidate = candidate_for(buffer);
      return {nullptr, counts && ++candidate.uses >= candidate.needed};
    }
    lock.unlock();
    const bool settled = events_->settled(buffer.data());
    lock.lock();
    Entry* const entry = entry_around(buffer);
    if (!entry) return {};
    if (!settled) return retire(*entry), CachedBuffer();
    entry->used = Clock::now();
    entry->reused |= counts;
    return {entry->region};
  }

  std::shared_ptr<Region> add(Bytes buffer) {
    evict([&](const Entry& entry) { return holds(buffer, entry.region->memory()) || (full() && idle(entry, 1s)); });
    auto region = start() && watch_mappings(buffer) ? std::make_shared<Region>(buffer, true) : nullptr;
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
    Bytes buffer;
    unsigned uses = 0, needed = 2;
  };

  static bool holds(Bytes outer, Bytes inner) {
    return outer.data() <= inner.data() && inner.data() + inner.size() <= outer.data() + outer.size();
  }
  static bool idle(const Entry& entry, Duration time) {
    return entry.region.use_count() == 1 && Clock::now() - entry.used >= time;
  }

  // ---- Under the mutex ----

  std::span<Entry> entries() { return std::span(entries_).first(size_); }
  bool full() const { return size_ == kMostEntries; }

  Entry* entry_around(Bytes buffer) {
    for (Entry& entry : entries())
      if (!entry.stale && holds(entry.region->memory(), buffer)) return &entry;
    return nullptr;
  }

  Candidate& candidate_for(Bytes buffer) {
    Candidate& candidate =
        candidates_[(std::bit_cast<uint64_t>(buffer.data()) + buffer.size()) * 0x9e3779b97f4a7c15 >> 54];
    if (candidate.buffer.data() != buffer.data() || candidate.buffer.size() != buffer.size()) candidate = {buffer};
    return candidate;
  }

  // Temporaries that come and go at one address look like a buffer that is used again.
  void back_off(Bytes buffer) {
    constexpr unsigned kMostNeeded = 1024;
    Candidate& candidate = candidate_for(buffer);
    candidate = {buffer, 0, std::min(2 * candidate.needed, kMostNeeded)};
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
      if (!entries_[index].stale && !goes(entries_[index])) continue;
      dropped[index] = std::move(entries_[index].region);
      entries_[index] = std::exchange(entries_[--size_], {});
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
  bool watch_mappings(Bytes buffer) const {
    auto next = std::bit_cast<uintptr_t>(buffer.data());
    const uintptr_t last = next + buffer.size();
    std::ifstream maps("/proc/self/maps");
    for (std::string line; next < last && getline(maps, line);) {
      uintptr_t start = 0, end = 0;
      if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR, &start, &end) != 2 || start > next) return false;
      if (end <= next) continue;
      int name = 0;
      std::sscanf(line.c_str(), "%*s rw%*[-x]p %*s 00:00 0 %n", &name);
      const std::string_view what = std::string_view(line).substr(name);
      if (name == 0 || !(what.empty() || what == "[heap]" || what.starts_with("[anon:")) ||
          !events_->watch({std::bit_cast<std::byte*>(start), end - start}))
        return false;
      next = end;
    }
    return next >= last;
  }

  // An event is read under the mutex, so that no lookup comes between its thread's going on and its effect here.
  void listen() {
    while (events_->await_event()) {
      const std::lock_guard lock(mutex_);
      const auto change = events_->read_event();
      if (!change) continue;
      for (Entry& entry : entries()) {
        const Bytes memory = entry.region->memory(), pages = change->pages;
        if (memory.data() < pages.data() + pages.size() && pages.data() < memory.data() + memory.size()) retire(entry);
      }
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

CachedBuffer find_cached_buffer(std::span<std::byte> buffer, bool counts) noexcept try {
  // The heap ends any watch on its own addresses, even where the program has put other pages.
  const RegionSource* const heap = region_source;
  if (buffer.size() < kLeastCachedBytes || (heap && heap->holds(buffer.data()))) return {};
  return RegistrationCache::instance().find(buffer, counts);
} catch (const std::bad_alloc&) {
  return {};
}

std::shared_ptr<Region> add_cached_buffer(std::span<std::byte> buffer) noexcept try {
  return RegistrationCache::instance().add(buffer);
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
