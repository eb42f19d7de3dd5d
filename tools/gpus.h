// This machine's GPUs, and the RDMA card that is nearest to each.
#pragma once

#include <filesystem>
#include <string>

namespace tutti::tools {

// A line for each GPU. It loads the CUDA driver, if there is one.
std::string describe_gpus();
// Of the device at this PCI address, by the tree of `sysfs`: such as "mlx5_0, behind the same PCIe bridge".
std::string nearest_card(const std::string& bus, const std::filesystem::path& sysfs = "/sys");

}  // namespace tutti::tools
