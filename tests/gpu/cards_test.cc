// The card that tutti-info gives for a GPU, on a made-up /sys.
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "tools/gpus.h"

namespace {

namespace fs = std::filesystem;

TEST(NearestCard, FollowsThePciTreeAndThenTheNumaNode) {
  const fs::path sysfs = fs::temp_directory_path() / ("tutti-sys-" + std::to_string(getpid()));
  const auto add = [&](const fs::path& link, const char* place, int node) {
    const fs::path folder = sysfs / "devices" / place;
    fs::create_directories(folder);
    fs::create_directories((sysfs / link).parent_path());
    fs::create_directory_symlink(folder, sysfs / link);
    std::ofstream(folder / "numa_node") << node << "\n";
  };
  const auto nearest = [&] { return tutti::tools::nearest_card("0000:3d:00.0", sysfs); };

  EXPECT_EQ(nearest(), "unknown, as the GPU is not in /sys");
  add("bus/pci/devices/0000:3d:00.0", "pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3c:00.0/0000:3d:00.0", 0);
  EXPECT_EQ(nearest(), "none");
  fs::create_directories(sysfs / "class/infiniband/rxe0");
  EXPECT_EQ(nearest(), "none");
  add("class/infiniband/mlx5_0/device", "pci0000:80/0000:80:00.0/0000:81:00.0", 1);
  EXPECT_EQ(nearest(), "mlx5_0, on another NUMA node");
  add("class/infiniband/mlx5_1/device", "pci0000:17/0000:17:00.0/0000:18:00.0", 0);
  EXPECT_EQ(nearest(), "mlx5_1, on the same NUMA node");
  add("class/infiniband/mlx5_2/device", "pci0000:3a/0000:3a:01.0/0000:44:00.0", 0);
  EXPECT_EQ(nearest(), "mlx5_2, on the same PCIe host bridge");
  add("class/infiniband/mlx5_3/device", "pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3c:01.0/0000:3e:00.0", 0);
  EXPECT_EQ(nearest(), "mlx5_3, behind the same PCIe switch");
  fs::remove_all(sysfs);
}

}  // namespace
