#include "lib/topology/topology.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr const char* kSystem = "/sys/devices/system";

template <class Value>
Value value_in(const std::string& path) {
  Value value{};
  std::ifstream(path) >> value;
  return value;
}

Processors of_node(const std::string& system, unsigned node) {
  return Processors::listed_in(text(system, "/node/node", node, "/cpulist"));
}

struct Position {
  Position() { syscall(SYS_getcpu, &processor, &node, nullptr); }
  unsigned processor = 0, node = 0;
};

}  // namespace

Surroundings Surroundings::read(const std::string& system, unsigned processor, unsigned node) {
  const std::string folder = text(system, "/cpu/cpu", processor);
  Surroundings found{.package = Processors::listed_in(folder + "/topology/core_siblings_list"),
                     .node = of_node(system, node)};
  Caches& caches = found.caches;
  for (int index = 0;; ++index) {
    const std::string cache = text(folder, "/cache/index", index, "/");
    const auto level = value_in<int>(cache + "level");
    if (level == 0) break;
    if (level == 3) found.level3 = Processors::listed_in(cache + "shared_cpu_list");
    const size_t bytes =
        value_in<std::string>(cache + "type") == "Instruction" ? 0 : value_in<size_t>(cache + "size") << 10;
    if (bytes == 0) continue;
    caches.last_level = bytes;
    if (level <= 2) (level == 1 ? caches.level1 : caches.level2) = bytes;
  }
  caches.last_level = std::max(caches.last_level ? caches.last_level : size_t{8} << 20, caches.level2);
  return found;
}

std::array<int32_t, 3> Surroundings::locality(const Processors& thread) const {
  std::array parts{&package, &node, &level3};
  std::ranges::stable_sort(parts, std::greater(), &Processors::count);
  std::array<int32_t, 3> labels{};
  std::ranges::transform(parts, labels.begin(),
                         [&](const Processors* part) { return thread.within(*part) ? part->first() : -1; });
  return labels;
}

// Of the first processor, so that it is the same wherever the thread runs.
Caches cache_sizes() {
  static const Caches caches = Surroundings::read(kSystem, 0, 0).caches;
  return caches;
}

std::array<int32_t, 3> thread_locality() {
  const Position here;
  return Surroundings::read(kSystem, here.processor, here.node).locality(Processors::of_this_thread());
}

void place_on_node(std::span<std::byte> memory, int node) {
  if (node < 0) return;
  std::vector<uint64_t> nodes(node / 64 + 1);
  nodes.back() = uint64_t{1} << node % 64;
  syscall(SYS_mbind, memory.data(), memory.size(), MPOL_PREFERRED, nodes.data(), 64 * nodes.size() + 1, 0);
}

void place_near_this_thread(std::span<std::byte> memory) {
  const unsigned node = Position().node;
  if (Processors::listed_in(text(kSystem, "/node/online")).count() > 1 &&
      Processors::of_this_thread().within(of_node(kSystem, node)))
    place_on_node(memory, static_cast<int>(node));
}

}  // namespace tutti::core
