#include "lib/base/cgroup.h"

#include <fstream>

namespace tutti::core {

// A line is "number:controllers:path". In a container only the end of the path may be mounted, as the root.
std::vector<std::string> cgroup_folders(const std::string& controller, const std::string& root) {
  const std::string listed = "," + controller + ",", unified = root + "/sys/fs/cgroup",
                    own = unified + "/" + controller;
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       getline(groups, number, ':') && getline(groups, controllers, ':') && getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(listed) == std::string::npos) continue;
    for (size_t end = path.size(); end != std::string::npos; end = path.rfind('/')) {
      path.resize(end);
      folders.push_back((controllers.empty() ? unified : own) + path);
    }
  }
  return folders;
}

}  // namespace tutti::core
