#pragma once

#include <cstring>

#include "lib/base/tiny_copy.h"
#include "lib/reduce/kernels.h"

namespace tutti::core {

[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from, size_t bytes, Hints hints) {
  if (hints)
    copy_with_hints(to, from, bytes, hints);
  else if (!copy_if_tiny(to, from, bytes))
    std::memcpy(to, from, bytes);
}

}  // namespace tutti::core
