#include "lib/topology/topology.h"

#include "lib/topology/machine.h"

namespace tutti::core {

Caches cache_sizes() { return Machine::here().caches(); }

std::string topology_text() { return Machine::here().summary(); }

}  // namespace tutti::core
