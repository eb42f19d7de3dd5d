// The schedules of a context, each with executions that are ready to run it. Communicators with the same members share
// them. It is limited by memory and evicts at random, so a program that cycles through more calls than fit slows down
// by degrees. Everything here needs the lock.
#pragma once

#include <random>
#include <unordered_map>

#include "lib/engine/execute/execution.h"

namespace tutti::core {

class ScheduleCache {
 public:
  struct Entry;
  struct Slot : Execution {
    Slot(Entry& entry, const Network& network, ScratchPool& scratch, Trace* trace)
        : Execution(entry.schedule, network, scratch, trace), entry(entry) {}
    Entry& entry;
    Slot* next = nullptr;  // among the idle
  };

  struct Entry {
    Entry(ScheduleCache& cache, uint64_t members, Schedule schedule);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    Slot* idle = nullptr;
    size_t users = 0;
    const Schedule schedule;
    ScheduleCache& cache;
    const uint64_t members;
    const size_t bytes;  // roughly: of the schedule, and as much of each execution
    size_t hash = 0, place = 0;
  };

  // Both keep their entry from being evicted.
  struct Release {
    void operator()(Entry* entry) const noexcept {
      if (--entry->users == 0) [[unlikely]]
        entry->cache.retire(*entry);
    }
    void operator()(Slot* slot) const noexcept;
  };
  using Pin = std::unique_ptr<Entry, Release>;
  using Lease = std::unique_ptr<Slot, Release>;

  ScheduleCache(const Network& network, Trace* trace) : network_(network), trace_(trace) {}

  // `members` is a digest of the placement's.
  Pin find(uint64_t members, const plan::Call& call, const plan::Segments& in, const plan::Segments& out);
  Pin add(uint64_t members, Schedule schedule);

  // For a Lease to own. It is `entry.idle`, unless that is null.
  [[gnu::always_inline]] static Slot* take(Entry& entry) {
    Slot* slot = entry.idle;
    if (!slot || slot->next) [[unlikely]]
      slot = entry.cache.take_spare(entry);
    else
      entry.idle = nullptr;
    ++entry.users;
    return slot;
  }

  // Evicts all that is not in use, now and later.
  void close() noexcept;

 private:
  Slot* take_spare(Entry& entry);
  void keep_spare(Slot* slot) noexcept;
  void retire(Entry& entry) noexcept;
  void revive(Entry& entry) noexcept;
  void evict(Entry& entry) noexcept;

  const Network network_;
  Trace* const trace_;
  ScratchPool scratch_;
  size_t unused_bytes_ = 0, spare_bytes_ = 0;  // of entries; of idle executions beyond one for each
  bool closed_ = false;
  std::vector<Entry*> unused_;
  std::minstd_rand random_;  // NOLINT(cert-msc*): any sequence serves
  std::unordered_multimap<size_t, Entry> entries_;
};

using Lease = ScheduleCache::Lease;

}  // namespace tutti::core
