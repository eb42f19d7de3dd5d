// Shares out the memory that a rank may pin. Links come first, since they open lazily and nothing works without them;
// a caller's region is pinned only from what would be left with a link to every rank.
#pragma once

#include <atomic>
#include <memory>

#include "lib/transport/verbs/flow.h"
#include "lib/verbs/locked_memory.h"

namespace tutti::core {

// What a card pins for one queue pair and its completion queue, generously.
inline constexpr size_t kQueueBytes = 64 << 10;
// Sizes of a ring, in longest records.
inline constexpr size_t kLeastRing = 2, kFullRing = 40;

// One rail of a link pins a ring for each direction, and its queues.
constexpr size_t rail_bytes(size_t ring) { return 2 * ring + kQueueBytes; }
constexpr size_t least_link_bytes(size_t max_payload) { return rail_bytes(kLeastRing * record_bytes(max_payload)); }

// The longest payload for which the links of a job fit. Throws if even the few that an allreduce needs do not.
size_t affordable_payload(const LockedMemory& locked, int ranks);

class PinBudget {
  struct Totals {
    std::atomic<size_t> bytes{0}, links{0}, link_bytes{0};
  };

 public:
  // Counts while it lives. It may outlive the budget, and end on any thread.
  class Charge {
   public:
    Charge(const PinBudget& budget, size_t bytes, bool link);
    Charge(const Charge&) = delete;
    Charge& operator=(const Charge&) = delete;
    ~Charge();

   private:
    std::shared_ptr<Totals> totals_;
    size_t bytes_;
    bool link_;
  };

  explicit PinBudget(int ranks) : peers_(ranks > 1 ? ranks - 1 : 1) {}

  // What the next link may pin: never less than the least, and less the more links there are.
  size_t link_allowance(const LockedMemory& locked, size_t max_payload) const;
  // What is left once every peer has the least link.
  size_t spare(const LockedMemory& locked, size_t max_payload) const;

 private:
  size_t peers_;
  std::shared_ptr<Totals> totals_ = std::make_shared<Totals>();
};

}  // namespace tutti::core
