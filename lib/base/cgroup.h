// Where the kernel keeps this process's limits.
#pragma once

#include <string>
#include <vector>

namespace tutti::core {

// The folders of the process's groups and of all those above them, in either version of cgroups. Some may not exist.
// `root` stands for /.
std::vector<std::string> cgroup_folders(const std::string& controller, const std::string& root);

}  // namespace tutti::core
