#include "lib/topology/topology.h"

#include "lib/topology/machine.h"

namespace tutti::core {

Caches cache_sizes() { return Machine::here().caches(); }

std::array<int32_t, 3> thread_locality() { return Machine::here().locality(Machine::here().binding()); }

void place_near_this_thread(std::span<std::byte> memory) {
  const Machine& machine = Machine::here();
  machine.place(memory, machine.node_of(machine.binding()));
}

std::string topology_text() { return Machine::here().summary(); }

}  // namespace tutti::core
