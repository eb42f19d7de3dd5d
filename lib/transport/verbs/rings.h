// The pinned memory of one link: the ring that the peer writes into, and a mirror of the peer's ring in which messages
// are staged at the offset that they will have there. So the credit that frees one frees the other.
#pragma once

#include <memory>
#include <vector>

#include "lib/transport/verbs/host.h"

namespace tutti::core {

class Rings {
 public:
  // Two of `bytes` each, on the NUMA node of the first card and pinned on all.
  Rings(size_t bytes, std::span<const std::shared_ptr<Card>> cards);

  size_t bytes() const { return bytes_; }
  std::byte* incoming() const { return memory_.get(); }
  std::byte* outgoing() const { return memory_.get() + bytes_; }
  const verbs::MemoryRegion& region(const Card& card) const;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(std::byte* memory) const;
  };

  size_t bytes_;
  std::unique_ptr<std::byte, Unmap> memory_;
  std::map<const Card*, verbs::MemoryRegion> regions_;
};

}  // namespace tutti::core
