// What hwloc knows of this machine's processors. Thread-safe; the machine is examined once per process.
#pragma once

#include <cstddef>
#include <string>

namespace tutti::core {

// The data caches that one core sees, in bytes. Common sizes stand in for any that the machine does not report.
struct Caches {
  size_t level1, level2, last_level;
};
Caches cache_sizes();

// "2 packages, 2 NUMA nodes, 64 cores, 128 threads; caches 48 KiB, 2 MiB, 60 MiB"
std::string topology_text();

}  // namespace tutti::core
