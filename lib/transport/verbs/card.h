// An open RDMA device.
#pragma once

#include <bitset>
#include <memory>
#include <tutti/verbs/completion.hpp>
#include <tutti/verbs/memory.hpp>

#include "lib/topology/machine.h"

namespace tutti::core {

struct Card {
  explicit Card(ibv_device* entry)
      : device(entry),
        domain(device),
        channel(device),
        node(Machine::here().node_of(Machine::next_to(entry->ibdev_path))) {}

  verbs::Device device;
  verbs::ProtectionDomain domain;
  verbs::CompletionChannel channel;
  int node;                     // NUMA, or -1
  bool dead = false;            // it has reported a fatal error
  std::bitset<256> ports_down;  // by number, as its events tell
};

// Data is read only after its completion, so the bus may reorder the card's writes.
inline constexpr auto kWritableByPeer = verbs::Access::remote_write | verbs::Access::relaxed_ordering;

}  // namespace tutti::core
