#include "lib/topology/machine.h"

#include <algorithm>
#include <fstream>
#include <new>

#include "lib/base/error.h"

namespace tutti::core {

Processors::Processors(const std::string& list) : set_(hwloc_bitmap_alloc(), hwloc_bitmap_free) {
  if (!set_) throw std::bad_alloc();
  if (hwloc_bitmap_list_sscanf(get(), list.c_str()) != 0) hwloc_bitmap_zero(get());
}

const Machine& Machine::here() {
  // Never destroyed, since other threads may ask while the process exits.
  static const Machine* const machine = new Machine("");
  return *machine;
}

Machine::Machine(const std::string& description) : topology_(nullptr, hwloc_topology_destroy) {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return;
  topology_.reset(topology);
  if (!description.empty() && hwloc_topology_set_synthetic(topology, description.c_str()) != 0)
    fail(TUTTI_ERR_ARGUMENT, "hwloc does not understand the topology \"", description, "\"");
  // The x86 component would move the caller's thread to every processor in turn, to learn what Linux already tells.
  hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  if (hwloc_topology_load(topology) != 0) topology_.reset();
}

int Machine::count(hwloc_obj_type_t type) const { return std::max(hwloc_get_nbobjs_by_type(topology_.get(), type), 1); }

Caches Machine::caches() const {
  Caches sizes{32 << 10, 512 << 10, 0};
  hwloc_obj_t object = topology_ ? hwloc_get_obj_by_type(topology_.get(), HWLOC_OBJ_PU, 0) : nullptr;
  for (; object; object = object->parent) {
    if (!hwloc_obj_type_is_dcache(object->type) || object->attr->cache.size == 0) continue;
    sizes.last_level = object->attr->cache.size;
    if (object->type == HWLOC_OBJ_L1CACHE) sizes.level1 = sizes.last_level;
    if (object->type == HWLOC_OBJ_L2CACHE) sizes.level2 = sizes.last_level;
  }
  sizes.last_level = std::max(sizes.last_level ? sizes.last_level : size_t{8} << 20, sizes.level2);
  return sizes;
}

std::string Machine::summary() const {
  if (!topology_) return "unknown to hwloc";
  const auto counted = [&](hwloc_obj_type_t type, const char* noun) {
    return text(count(type), " ", noun, count(type) == 1 ? "" : "s");
  };
  const Caches sizes = caches();
  return text(counted(HWLOC_OBJ_PACKAGE, "package"), ", ", counted(HWLOC_OBJ_NUMANODE, "NUMA node"), ", ",
              counted(HWLOC_OBJ_CORE, "core"), ", ", counted(HWLOC_OBJ_PU, "thread"), "; caches ",
              size_text(sizes.level1), ", ", size_text(sizes.level2), ", ", size_text(sizes.last_level));
}

Processors Machine::binding() const {
  Processors bound;
  if (topology_ && hwloc_get_cpubind(topology_.get(), bound.get(), HWLOC_CPUBIND_THREAD) != 0) return Processors();
  return bound;
}

// By complete sets, because a rank whose cgroup has only some processors sees only those.
std::array<int32_t, 3> Machine::locality(const Processors& thread) const {
  std::array<std::pair<int, int32_t>, 3> parts{};  // size and label
  for (size_t index = 0; const hwloc_obj_type_t type : {HWLOC_OBJ_PACKAGE, HWLOC_OBJ_NUMANODE, HWLOC_OBJ_L3CACHE}) {
    auto& [size, label] = parts.at(index++) = {0, -1};
    for (hwloc_obj_t part = nullptr; topology_ && (part = hwloc_get_next_obj_by_type(topology_.get(), type, part));) {
      size = std::max(size, hwloc_bitmap_weight(part->complete_cpuset));
      if (!thread.empty() && hwloc_bitmap_isincluded(thread.get(), part->complete_cpuset))
        label = hwloc_bitmap_first(part->complete_cpuset);
    }
  }
  std::ranges::stable_sort(parts, std::greater(), &std::pair<int, int32_t>::first);
  return {parts[0].second, parts[1].second, parts[2].second};
}

// The kernel's answer is the one that hwloc's I/O discovery would give, without its walk over every PCI device.
Processors Machine::next_to(const std::string& device_folder) {
  std::string list;
  std::getline(std::ifstream(device_folder + "/device/local_cpulist"), list);
  return Processors(list);
}

int Machine::distance(const Processors& thread, const Processors& card) const {
  if (!topology_ || thread.empty() || card.empty() || hwloc_bitmap_intersects(thread.get(), card.get())) return 0;
  Processors both;
  hwloc_bitmap_or(both.get(), thread.get(), card.get());
  const hwloc_obj* meeting = hwloc_get_obj_covering_cpuset(topology_.get(), both.get());
  return hwloc_topology_get_depth(topology_.get()) - (meeting ? meeting->depth : 0);
}

int Machine::node_of(const Processors& card) const {
  if (!topology_ || count(HWLOC_OBJ_NUMANODE) == 1) return -1;
  Processors nodes;
  hwloc_cpuset_to_nodeset(topology_.get(), card.get(), nodes.get());
  return hwloc_bitmap_weight(nodes.get()) == 1 ? hwloc_bitmap_first(nodes.get()) : -1;
}

void Machine::place(std::span<std::byte> memory, int node) const {
  if (!topology_ || node < 0) return;
  const Processors nodes(std::to_string(node));
  hwloc_set_area_membind(topology_.get(), memory.data(), memory.size(), nodes.get(), HWLOC_MEMBIND_BIND,
                         HWLOC_MEMBIND_BYNODESET);
}

}  // namespace tutti::core
