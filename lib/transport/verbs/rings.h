// The pinned memory of one link: the ring that the peer writes into, and a mirror of the peer's ring in which messages
// are staged at the offset that they will have there. So the credit that frees one frees the other.
#pragma once

#include <map>
#include <memory>

#include "lib/transport/verbs/lane.h"

namespace tutti::core {

class Rings {
 public:
  using Lanes = std::span<const std::unique_ptr<Lane>>;

  // Two of `bytes` each, on the NUMA node of the first lane's card and pinned on all their cards.
  Rings(size_t bytes, Lanes lanes, const PinBudget& budget, PinBudget::Sums cost);
  // As large as the budget allows.
  static std::unique_ptr<Rings> grown(size_t longest_record, Lanes lanes, const PinBudget& budget);

  size_t bytes() const { return bytes_; }
  std::byte* incoming() const { return memory_.get(); }
  std::byte* outgoing() const { return memory_.get() + bytes_; }
  const verbs::MemoryRegion& region(const Card& card) const;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* memory) const;
  };

  PinBudget::Charge charge_;
  size_t bytes_;
  std::unique_ptr<std::byte, Unmap> memory_;
  std::map<const Card*, verbs::MemoryRegion> regions_;
};

}  // namespace tutti::core
