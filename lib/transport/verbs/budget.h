// Shares out the memory that a process may pin, among all its jobs. Links come first, since they open and grow lazily
// and nothing works without them: each job is promised the least link to every rank, and anything more is pinned only
// from what the promises leave.
#pragma once

#include <cstdint>
#include <span>

#include "lib/transport/verbs/flow.h"
#include "lib/transport/verbs/ports/locked_memory.h"

namespace tutti::core {

// What a card pins for one queue pair and its share of the shared queues, generously.
inline constexpr size_t kQueueBytes = 48 << 10;
// Sizes of a ring that has grown, in longest records.
inline constexpr size_t kLeastRing = 2, kFullRing = 40;

// The kernel counts every page that a region touches.
size_t pinned_bytes(std::span<const std::byte> memory);

// The longest payload for which the links of a new job fit. Throws if even the few that an allreduce needs do not.
size_t affordable_payload(const LockedMemory& locked, int ranks);

// One job's part of the budget. Thread-safe.
class PinBudget {
 public:
  struct Sums {
    int64_t pinned = 0, promised = 0, grown_rings = 0;
  };
  struct Ledger;  // of a process

  // Counts while it lives. It may outlive the budget, and end on any thread.
  class Charge {
   public:
    Charge(const PinBudget& budget, Sums sums);
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge();

   private:
    Ledger& ledger_;
    Sums sums_;
  };

  PinBudget(const LockedMemory& locked, int ranks, size_t max_payload);

  int ranks() const { return ranks_; }
  // The size of the rings that a link starts with.
  size_t first_ring() const;
  // What a link over so many cards and queue pairs may come to need, at least.
  size_t least_link(size_t cards = 1, size_t lanes = 1) const;

  // For a new link: it takes over its peer's promise, and passes on the part for rings that have yet to grow.
  Sums new_link(size_t cards, size_t lanes) const;
  Sums growth(size_t cards, size_t records) const;

  // What the promises leave.
  size_t spare(const LockedMemory& locked) const;
  // What the next link may pin beyond the least: less, the more links have grown.
  size_t link_bonus(const LockedMemory& locked) const;
  // The size for the next rings to grow, in longest records.
  size_t affordable_ring(const LockedMemory& locked, size_t cards) const;

 private:
  int64_t ring_bytes(size_t cards, size_t records) const;

  Ledger& ledger_;
  int ranks_;
  size_t max_payload_;
  Charge promise_;
};

}  // namespace tutti::core
