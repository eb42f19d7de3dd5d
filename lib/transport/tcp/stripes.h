// Where the bytes of a stream go when several sockets carry it: in stripes of one size, to each socket in turn. So a
// position alone names its socket, and the stream needs no further framing.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace tutti::core {

struct Stripes {
  static constexpr size_t kBytes = 32 << 10;

  struct Place {
    size_t rail;
    size_t bytes;  // that follow on the same rail
  };
  Place at(uint64_t position) const {
    return rails == 1 ? Place{0, SIZE_MAX} : Place{position / kBytes % rails, kBytes - position % kBytes};
  }

  // Of the stream's first `written` bytes, the last `lacking` of this rail's have not arrived. Gives the first of
  // those.
  uint64_t first_lacking(size_t rail, uint64_t written, uint64_t lacking) const {
    const uint64_t round = rails * kBytes, start = rail * kBytes;
    const uint64_t carried = written / round * kBytes + std::clamp(written % round, start, start + kBytes) - start;
    const uint64_t arrived = carried - std::min(lacking, carried);
    return std::min(written, arrived / kBytes * round + start + arrived % kBytes);
  }

  size_t rails = 1;
};

}  // namespace tutti::core
