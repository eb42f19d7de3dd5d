#include "tools/gpus.h"

#include <algorithm>
#include <fstream>
#include <set>

#include "lib/base/error.h"
#include "lib/gpu/cuda_api.h"

namespace tutti::tools {
namespace {

namespace fs = std::filesystem;

std::string numa_node(const fs::path& device) {
  std::string node;
  std::ifstream(device / "numa_node") >> node;
  return node;
}

// A device's folder lies in those of its bridges, such as pci0000:3a/0000:3a:00.0/0000:3b:00.0.
int shared_bridges(const fs::path& one, const fs::path& other) {
  const auto parting = std::mismatch(one.begin(), one.end(), other.begin(), other.end()).first;
  const auto root =
      std::find_if(one.begin(), parting, [](const fs::path& name) { return name.string().starts_with("pci"); });
  return static_cast<int>(std::distance(root, parting));
}

}  // namespace

std::string nearest_card(const std::string& bus, const fs::path& sysfs) {
  std::error_code absent;
  const fs::path gpu = fs::canonical(sysfs / "bus/pci/devices" / bus, absent);
  if (absent) return "unknown, as the GPU is not in /sys";
  std::set<std::pair<int, std::string>> cards;  // by how far they are
  for (const fs::directory_entry& card : fs::directory_iterator(sysfs / "class/infiniband", absent)) {
    const fs::path device = fs::canonical(card.path() / "device", absent);
    if (absent) continue;
    const int bridges = shared_bridges(gpu, device);
    cards.emplace(bridges ? -bridges : numa_node(gpu) != numa_node(device), card.path().filename());
  }
  if (cards.empty()) return "none";
  const auto& [distance, name] = *cards.begin();
  return name + (distance < -1   ? ", behind the same PCIe switch"
                 : distance < 0  ? ", on the same PCIe host bridge"
                 : distance == 0 ? ", on the same NUMA node"
                                 : ", on another NUMA node");
}

std::string describe_gpus() try {
  const core::cuda::Api& api = core::cuda::load_driver();
  std::string lines;
  for (int ordinal = 0; ordinal < api.count_devices(); ++ordinal)
    lines += core::text(api.describe(ordinal), ": nearest card: ", nearest_card(api.bus(ordinal)), "\n");
  return lines;
} catch (const core::Error& error) {
  return core::text("no GPU: ", error.what(), "\n");
}

}  // namespace tutti::tools
