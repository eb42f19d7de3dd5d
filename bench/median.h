#pragma once

#include <algorithm>
#include <vector>

namespace tutti::bench {

// Of two in the middle, the lower.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

}  // namespace tutti::bench
