#include "lib/topology/quota.h"

#include <sys/stat.h>

#include <fstream>

namespace tutti::core {
namespace {

// No limit is written "max" in version 2, and -1 in version 1.
CpuQuota quota_of(const std::string& folder) {
  double quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  struct stat status {};
  if (quota <= 0 || period <= 0 || stat(folder.c_str(), &status) != 0) return {};
  return {static_cast<float>(quota / period), static_cast<uint32_t>(status.st_ino)};
}

}  // namespace

// A line is "number:controllers:path". In a container only the end of the path may be mounted, as the root.
CpuQuota cpu_quota(const std::string& root) {
  CpuQuota tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       getline(groups, number, ':') && getline(groups, controllers, ':') && getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      const CpuQuota quota = quota_of(mount + path);
      if (quota.cores > 0 && (tightest.cores == 0 || quota.cores < tightest.cores)) tightest = quota;
    }
  }
  return tightest;
}

}  // namespace tutti::core
