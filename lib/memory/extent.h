// A run of addresses.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti::core {

using Extent = std::span<std::byte>;

inline std::byte* end_of(Extent extent) { return extent.data() + extent.size(); }

inline bool encloses(Extent outer, Extent inner) {
  return outer.data() <= inner.data() && end_of(inner) <= end_of(outer);
}

inline Extent overlap(Extent one, Extent other) {
  std::byte* const first = std::max(one.data(), other.data());
  return {first, std::max(first, std::min(end_of(one), end_of(other)))};
}

inline std::byte* align_down(std::byte* address, size_t unit) {
  return address - reinterpret_cast<uintptr_t>(address) % unit;
}
inline std::byte* align_up(std::byte* address, size_t unit) { return align_down(address + unit - 1, unit); }
inline Extent widened(Extent extent, size_t unit) {
  return {align_down(extent.data(), unit), align_up(end_of(extent), unit)};
}

}  // namespace tutti::core
