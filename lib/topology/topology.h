// What hwloc knows of this machine's processors. Thread-safe; the machine is examined once per process.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace tutti::core {

// The data caches that one core sees, in bytes. Common sizes stand in for any that the machine does not report.
struct Caches {
  size_t level1, level2, last_level;
};
Caches cache_sizes();

// Where the calling thread is bound: its package, NUMA node and last-level cache, the largest first. Each is labelled
// by its first processor, or is -1 if the thread may leave it.
std::array<int32_t, 3> thread_locality();
// Asks that pages not yet touched come from the NUMA node of the calling thread, if it is bound to one.
void place_near_this_thread(std::span<std::byte> memory);

// "2 packages, 2 NUMA nodes, 64 cores, 128 threads; caches 48 KiB, 2 MiB, 60 MiB"
std::string topology_text();

}  // namespace tutti::core
