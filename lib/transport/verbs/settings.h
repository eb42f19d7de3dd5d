// The TUTTI_VERBS_* settings, parsed.
#pragma once

#include <optional>
#include <string>

#include "lib/base/clock.h"

namespace tutti::core {

struct VerbsSettings {
  std::string devices;  // "mlx5_0:1,mlx5_1", or empty to choose
  std::optional<int> gid_index;
  std::optional<int> mtu;  // in bytes
  int traffic_class = 0;
  int service_level = 0;
  bool connection_manager = false;
  std::optional<bool> pin_buffers;  // if unset, where no change to their pages can go unseen
  std::optional<int> partition;     // a P_Key, without its membership bit
  Duration timeout = 8s;
  int queue_pairs = 0;  // on each rail, or 0 to choose
};

}  // namespace tutti::core
