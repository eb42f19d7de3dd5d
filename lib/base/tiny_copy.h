#pragma once

#include <cstddef>
#include <cstring>

namespace tutti::core {

template <size_t kWidth>
[[gnu::always_inline]] inline bool copy_both_ends(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes - kWidth > kWidth) return false;
  std::memcpy(to, from, kWidth);
  std::memcpy(to + bytes - kWidth, from + bytes - kWidth, kWidth);
  return true;
}

// Copies a number or two, or nothing, without the call to memcpy. False, with nothing done, for any other size.
[[gnu::always_inline]] inline bool copy_if_tiny(std::byte* to, const std::byte* from, size_t bytes) {
  return copy_both_ends<4>(to, from, bytes) || copy_both_ends<8>(to, from, bytes) || bytes == 0;
}

}  // namespace tutti::core
