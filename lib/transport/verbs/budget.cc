#include "lib/transport/verbs/budget.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>

#include "lib/base/error.h"
#include "lib/memory/region.h"

namespace tutti::core {

struct PinBudget::Ledger {
  std::atomic<int64_t> pinned{0}, promised{0}, grown_rings{0};

  void add(const Sums& sums, int sign) {
    pinned += sign * sums.pinned;
    promised += sign * sums.promised;
    grown_rings += sign * sums.grown_rings;
  }
  // The kernel's count includes other libraries; this one allows for what a card pins out of its sight.
  int64_t unused(const LockedMemory& locked) const {
    return std::min(static_cast<int64_t>(*locked.limit - locked.pinned), static_cast<int64_t>(locked.share()) - pinned);
  }
  size_t unpromised(const LockedMemory& locked) const {
    return std::max<int64_t>(unused(locked) - std::max<int64_t>(promised, 0), 0);
  }
};

namespace {

constexpr size_t kLongestPayload = 64 << 10, kShortestPayload = 4 << 10;
// A rank's first rings of one direction take this much in all, unless that would leave each less than half a page.
constexpr size_t kFirstRings = 2 << 20, kLeastFirstRing = 2 << 10;
// Once rings hold this much, further ones get the least.
constexpr int64_t kGenerousRingBytes = 192 << 20;

// Never destroyed, as a pinned region may end in the destructor of a static object.
PinBudget::Ledger& ledger_of(const LockedMemory& locked) {
  static std::mutex mutex;
  static auto* const ledgers = new std::map<int, PinBudget::Ledger>;
  const std::lock_guard lock(mutex);
  return (*ledgers)[locked.process];
}

size_t peers_among(int ranks) { return std::max(ranks - 1, 1); }

size_t first_ring_bytes(int ranks, size_t max_payload) {
  return std::max(std::bit_floor(std::min(kFirstRings / ranks, max_payload / 2)), kLeastFirstRing);
}

size_t both_rings(size_t one_way) { return round_up(2 * one_way, page_size()); }

size_t least_link_bytes(int ranks, size_t max_payload, size_t cards = 1, size_t lanes = 1) {
  const size_t rings =
      both_rings(first_ring_bytes(ranks, max_payload)) + both_rings(kLeastRing * record_bytes(max_payload));
  return cards * rings + lanes * kQueueBytes;
}

}  // namespace

size_t pinned_bytes(std::span<const std::byte> memory) {
  return round_up(reinterpret_cast<uintptr_t>(memory.data()) % page_size() + memory.size(), page_size());
}

size_t affordable_payload(const LockedMemory& locked, int ranks) {
  if (!locked.limit) return kLongestPayload;
  const PinBudget::Ledger& ledger = ledger_of(locked);
  const size_t peers = peers_among(ranks);
  for (size_t payload = kLongestPayload; payload > kShortestPayload; payload /= 2)
    if (peers * least_link_bytes(ranks, payload) <= ledger.unpromised(locked) / 4 * 3) return payload;

  const size_t needed = std::min<size_t>(peers, 2 * std::bit_width(peers)) * least_link_bytes(ranks, kShortestPayload);
  if (static_cast<int64_t>(needed) > ledger.unused(locked))
    fail(TUTTI_ERR_RESOURCE, "cannot pin the ", size_text(needed), " that verbs needs for ", ranks,
         " ranks: ", locked.advice());
  return kShortestPayload;
}

PinBudget::Charge::Charge(const PinBudget& budget, Sums sums) : ledger_(budget.ledger_), sums_(sums) {
  ledger_.add(sums_, 1);
}

PinBudget::Charge::~Charge() {
  ledger_.add(sums_, -1);
  ++pins_released;
}

PinBudget::PinBudget(const LockedMemory& locked, int ranks, size_t max_payload)
    : ledger_(ledger_of(locked)),
      ranks_(ranks),
      max_payload_(max_payload),
      promise_(*this, {.promised = static_cast<int64_t>(peers_among(ranks) * least_link())}) {}

size_t PinBudget::first_ring() const { return first_ring_bytes(ranks_, max_payload_); }

size_t PinBudget::least_link(size_t cards, size_t lanes) const {
  return least_link_bytes(ranks_, max_payload_, cards, lanes);
}

int64_t PinBudget::ring_bytes(size_t cards, size_t records) const {
  return static_cast<int64_t>(cards * both_rings(records * record_bytes(max_payload_)));
}

PinBudget::Sums PinBudget::new_link(size_t cards, size_t lanes) const {
  const int64_t later = ring_bytes(cards, kLeastRing);
  return {static_cast<int64_t>(least_link(cards, lanes)) - later, later - static_cast<int64_t>(least_link())};
}

PinBudget::Sums PinBudget::growth(size_t cards, size_t records) const {
  return {ring_bytes(cards, records), -ring_bytes(cards, kLeastRing), ring_bytes(cards, records)};
}

size_t PinBudget::spare(const LockedMemory& locked) const {
  return locked.limit ? ledger_.unpromised(locked) : SIZE_MAX;
}

size_t PinBudget::link_bonus(const LockedMemory& locked) const {
  return std::min<size_t>(spare(locked) / 3, std::max<int64_t>(kGenerousRingBytes - ledger_.grown_rings, 0) / 8);
}

size_t PinBudget::affordable_ring(const LockedMemory& locked, size_t cards) const {
  return std::min(kLeastRing + link_bonus(locked) / ring_bytes(cards, 1), kFullRing);
}

}  // namespace tutti::core
