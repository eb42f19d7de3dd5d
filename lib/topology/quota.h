// The processor time that this process's cgroups allow it, as a container's CPU limit sets.
#pragma once

#include <cstdint>
#include <string>

namespace tutti::core {

struct CpuQuota {
  float cores = 0;     // 0 if there is no limit
  uint32_t group = 0;  // equal for the processes of a machine that share the limit
};

// The tightest, in either version of cgroups. `root` stands for /.
CpuQuota cpu_quota(const std::string& root = "");

}  // namespace tutti::core
