#pragma once

#include <cstring>

#include "lib/reduce/kernels.h"

namespace tutti::core {

// Spares the commonest tiny block the call to memcpy.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from, size_t bytes, Hints hints) {
  if (hints)
    copy_with_hints(to, from, bytes, hints);
  else if (bytes == 8)
    std::memcpy(to, from, 8);
  else if (bytes)
    std::memcpy(to, from, bytes);
}

}  // namespace tutti::core
