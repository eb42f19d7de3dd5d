// An hwloc topology, of this machine or of a described one, for placing cards. It is loaded by the first question that
// needs it. Thread-safe.
#pragma once

#include <mutex>

#include "lib/topology/topology.h"

namespace tutti::core {

class Machine {
 public:
  static const Machine& here();
  // From hwloc's synthetic form, such as "package:2 numa:1 core:4 pu:2".
  explicit Machine(std::string description) : description_(std::move(description)) {}

  // "2 packages, 2 NUMA nodes, 64 cores, 128 threads"
  std::string summary() const;

  // The processors next to an RDMA device; empty if the kernel names none, as for a software device.
  static Processors next_to(const std::string& device_folder);
  // Orders cards: 0 if `thread` may run next to `card` or either is unknown, else more the higher their paths meet.
  int distance(const Processors& thread, const Processors& card) const;
  // The one NUMA node of `card`, or -1 if it has none or several, or the machine has no other.
  int node_of(const Processors& card) const;

 private:
  hwloc_topology_t topology() const;  // null if hwloc failed
  void load() const;
  int count(hwloc_obj_type_t type) const;

  const std::string description_;
  mutable std::once_flag loaded_;
  mutable std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> topology_{nullptr, hwloc_topology_destroy};
};

}  // namespace tutti::core
