// Which ports of two hosts to join. Both ends compute this from the same offers, and so agree without asking.
#pragma once

#include <span>
#include <vector>

#include "lib/transport/verbs/ports/survey.h"

namespace tutti::core {

inline constexpr size_t kMaxRails = 4;

struct Rail {
  PortOffer local, remote;
  verbs::Path path;
  Partition partition;  // of the local port

  // "mlx5_0:1 GID 3 (...) here and mlx5_2:1 GID 5 (...) there, MTU 4096"
  std::string text() const;
};

// The best pair of ports, and further pairs to stripe over: one more if it is as fast and as near, or up to kMaxRails
// where either end named its ports. Empty if no two can talk. `first` is true at exactly one end, whose order decides
// between equals.
//
// Should those fail to carry, each later round gives up to kMaxRails of the remaining pairs, to be tried at once.
std::vector<Rail> choose_rails(std::span<const PortOffer> local, std::span<const PortOffer> remote, bool first,
                               unsigned round = 0);

}  // namespace tutti::core
