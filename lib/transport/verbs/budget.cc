#include "lib/transport/verbs/budget.h"

#include <algorithm>
#include <bit>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr size_t kLongestPayload = 64 << 10, kShortestPayload = 4 << 10;
// Once links hold this much, further ones get the least.
constexpr size_t kGenerousLinkBytes = 192 << 20;

size_t minus(size_t have, size_t take) { return have - std::min(have, take); }

}  // namespace

size_t affordable_payload(const LockedMemory& locked, int ranks) {
  if (!locked.limit) return kLongestPayload;
  const size_t available = minus(*locked.limit, locked.pinned);
  const size_t peers = std::max(ranks - 1, 1);
  for (size_t payload = kLongestPayload; payload > kShortestPayload; payload /= 2)
    if (peers * least_link_bytes(payload) <= available / 4 * 3) return payload;

  const size_t needed = std::min<size_t>(peers, 2 * std::bit_width(peers)) * least_link_bytes(kShortestPayload);
  if (needed > available)
    fail(TUTTI_ERR_RESOURCE, "cannot pin the ", size_text(needed), " that verbs needs for ", ranks,
         " ranks: ", locked.advice());
  return kShortestPayload;
}

PinBudget::Charge::Charge(const PinBudget& budget, size_t bytes, bool link)
    : totals_(budget.totals_), bytes_(bytes), link_(link) {
  totals_->bytes += bytes_;
  totals_->links += link_;
  totals_->link_bytes += link_ ? bytes_ : 0;
}

PinBudget::Charge::~Charge() {
  totals_->bytes -= bytes_;
  totals_->links -= link_;
  totals_->link_bytes -= link_ ? bytes_ : 0;
}

size_t PinBudget::spare(const LockedMemory& locked, size_t max_payload) const {
  if (!locked.limit) return SIZE_MAX;
  // The kernel's count includes other libraries; this one includes links that are still being made.
  const size_t used = std::max<size_t>(locked.pinned, totals_->bytes);
  return minus(*locked.limit, used + minus(peers_, totals_->links) * least_link_bytes(max_payload));
}

size_t PinBudget::link_allowance(const LockedMemory& locked, size_t max_payload) const {
  const size_t extra = std::min(spare(locked, max_payload) / 3, minus(kGenerousLinkBytes, totals_->link_bytes) / 8);
  return least_link_bytes(max_payload) + extra;
}

}  // namespace tutti::core
