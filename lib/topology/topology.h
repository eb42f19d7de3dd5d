// What a rank must know at its start about the processor that it runs on. Thread-safe.
//
// Linux is asked about that one processor. hwloc would examine them all, in every rank, after loading its plugins.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "lib/topology/processors.h"

namespace tutti::core {

// The data caches that one core sees, in bytes. Common sizes stand in for any that the machine does not report.
struct Caches {
  size_t level1, level2, last_level;
};
Caches cache_sizes();

// One processor's surroundings.
struct Surroundings {
  // `system` stands for /sys/devices/system.
  static Surroundings read(const std::string& system, unsigned processor, unsigned node);

  // Where a thread that may run on this processor is bound: its package, NUMA node and last-level cache, the largest
  // first. Each is labelled by its first processor, or is -1 if the thread may leave it.
  std::array<int32_t, 3> locality(const Processors& thread) const;

  Caches caches{32 << 10, 512 << 10, 0};
  Processors package, node, level3;
};
std::array<int32_t, 3> thread_locality();

// These ask that pages not yet touched come from a NUMA node, unless that is -1 or not allowed; and from that of the
// calling thread, if it is bound to one.
void place_on_node(std::span<std::byte> memory, int node);
void place_near_this_thread(std::span<std::byte> memory);

}  // namespace tutti::core
