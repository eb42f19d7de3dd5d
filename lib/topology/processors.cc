#include "lib/topology/processors.h"

#include <sched.h>

#include <array>
#include <fstream>
#include <new>

namespace tutti::core {

Processors::Processors(const std::string& list) : set_(hwloc_bitmap_alloc(), hwloc_bitmap_free) {
  if (!set_) throw std::bad_alloc();
  if (hwloc_bitmap_list_sscanf(get(), list.c_str()) != 0) hwloc_bitmap_zero(get());
}

Processors Processors::listed_in(const std::string& path) {
  std::string list;
  std::getline(std::ifstream(path), list);
  return Processors(list);
}

Processors Processors::of_this_thread() {
  constexpr unsigned kMostProcessors = 8192;  // that Linux can be built for
  std::array<cpu_set_t, kMostProcessors / CPU_SETSIZE> allowed{};
  sched_getaffinity(0, sizeof allowed, allowed.data());
  Processors bound;
  for (unsigned processor = 0; processor < kMostProcessors; ++processor)
    if (CPU_ISSET_S(processor, sizeof allowed, allowed.data())) hwloc_bitmap_set(bound.get(), processor);
  return bound;
}

}  // namespace tutti::core
