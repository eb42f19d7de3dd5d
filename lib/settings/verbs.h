// The TUTTI_VERBS_* settings, parsed.
#pragma once

#include <optional>
#include <string>

namespace tutti::core {

struct VerbsSettings {
  std::string devices;  // "mlx5_0:1,mlx5_1", or empty to choose
  std::optional<int> gid_index;
  std::optional<int> mtu;  // in bytes
  int traffic_class = 0;
  int service_level = 0;
  bool connection_manager = false;
};

}  // namespace tutti::core
