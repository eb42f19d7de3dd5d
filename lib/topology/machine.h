// An hwloc topology, of this machine or of a described one, and the questions that Tutti asks of it.
#pragma once

#include <hwloc.h>

#include <memory>
#include <span>
#include <string>

#include "lib/topology/topology.h"

namespace tutti::core {

class Processors {
 public:
  // From a list such as "0-3,8". Empty if the list is not one.
  explicit Processors(const std::string& list = "");
  hwloc_bitmap_t get() const { return set_.get(); }
  bool empty() const { return hwloc_bitmap_iszero(get()); }

 private:
  std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> set_;
};

class Machine {
 public:
  static const Machine& here();
  // From hwloc's synthetic form, such as "package:2 numa:1 core:4 pu:2".
  explicit Machine(const std::string& description);

  Caches caches() const;
  std::string summary() const;

  // Where the calling thread may run.
  Processors binding() const;
  // See thread_locality().
  std::array<int32_t, 3> locality(const Processors& thread) const;
  // The processors next to an RDMA device; empty if the kernel names none, as for a software device.
  static Processors next_to(const std::string& device_folder);
  // Orders cards: 0 if `thread` may run next to `card` or either is unknown, else more the higher their paths meet.
  int distance(const Processors& thread, const Processors& card) const;
  // The one NUMA node of `card`, or -1 if it has none or several, or the machine has no other.
  int node_of(const Processors& card) const;
  // Asks that pages not yet touched come from `node`. They come from elsewhere if that is not allowed.
  void place(std::span<std::byte> memory, int node) const;

 private:
  int count(hwloc_obj_type_t type) const;

  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> topology_;  // null if hwloc failed
};

}  // namespace tutti::core
