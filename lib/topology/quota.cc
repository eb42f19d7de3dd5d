#include "lib/topology/quota.h"

#include <sys/stat.h>

#include <fstream>

#include "lib/base/cgroup.h"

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

CpuQuota cpu_quota(const std::string& root) {
  CpuQuota tightest;
  for (const std::string& folder : cgroup_folders("cpu", root)) {
    const CpuQuota quota = quota_of(folder);
    if (quota.cores > 0 && (tightest.cores == 0 || quota.cores < tightest.cores)) tightest = quota;
  }
  return tightest;
}

}  // namespace tutti::core
