#include "lib/topology/machine.h"

#include <algorithm>

#include "lib/base/error.h"

namespace tutti::core {

const Machine& Machine::here() {
  // Never destroyed, since other threads may ask while the process exits.
  static const Machine* const machine = new Machine("");
  return *machine;
}

hwloc_topology_t Machine::topology() const {
  std::call_once(loaded_, [this] { load(); });
  return topology_.get();
}

void Machine::load() const {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return;
  topology_.reset(topology);
  if (!description_.empty() && hwloc_topology_set_synthetic(topology, description_.c_str()) != 0)
    return topology_.reset();
  // The x86 component would move the caller's thread to every processor in turn, to learn what Linux already tells.
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  if (hwloc_topology_load(topology) != 0) topology_.reset();
}

int Machine::count(hwloc_obj_type_t type) const { return std::max(hwloc_get_nbobjs_by_type(topology_.get(), type), 1); }

std::string Machine::summary() const {
  if (!topology()) return "unknown to hwloc";
  const auto counted = [&](hwloc_obj_type_t type, const char* noun) {
    return text(count(type), " ", noun, count(type) == 1 ? "" : "s");
  };
  return text(counted(HWLOC_OBJ_PACKAGE, "package"), ", ", counted(HWLOC_OBJ_NUMANODE, "NUMA node"), ", ",
              counted(HWLOC_OBJ_CORE, "core"), ", ", counted(HWLOC_OBJ_PU, "thread"));
}

// The kernel's answer is the one that hwloc's I/O discovery would give, without its walk over every PCI device.
Processors Machine::next_to(const std::string& device_folder) {
  return Processors::listed_in(device_folder + "/device/local_cpulist");
}

int Machine::distance(const Processors& thread, const Processors& card) const {
  if (thread.empty() || card.empty() || hwloc_bitmap_intersects(thread.get(), card.get()) || !topology()) return 0;
  Processors both;
  hwloc_bitmap_or(both.get(), thread.get(), card.get());
  const hwloc_obj* meeting = hwloc_get_obj_covering_cpuset(topology_.get(), both.get());
  return hwloc_topology_get_depth(topology_.get()) - (meeting ? meeting->depth : 0);
}

int Machine::node_of(const Processors& card) const {
  if (card.empty() || !topology() || count(HWLOC_OBJ_NUMANODE) == 1) return -1;
  Processors nodes;
  hwloc_cpuset_to_nodeset(topology_.get(), card.get(), nodes.get());
  return hwloc_bitmap_weight(nodes.get()) == 1 ? hwloc_bitmap_first(nodes.get()) : -1;
}

}  // namespace tutti::core
