// Plain arithmetic on single numbers, which shares no code with the library. An element is its bits, zero-extended.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace support {

size_t width_of(tutti_dtype dtype);
bool is_float(tutti_dtype dtype);

uint64_t load(const std::byte* data, size_t index, tutti_dtype dtype);
void store(std::byte* data, size_t index, tutti_dtype dtype, uint64_t element);

double to_double(uint64_t element, tutti_dtype dtype);
uint64_t from_double(double value, tutti_dtype dtype);  // to nearest, ties to even
// The result that is not a number, given the operands that led to it.
uint64_t nan_of(const std::vector<uint64_t>& operands, tutti_dtype dtype, bool quiet = true);

// Both in the canonical order.
template <class T, class Combine>
T pairwise(std::vector<T> level, Combine combine) {
  while (level.size() > 1) {
    for (size_t i = 0; i < level.size(); i += 2)
      level[i / 2] = i + 1 < level.size() ? combine(level[i], level[i + 1]) : level[i];
    level.resize((level.size() + 1) / 2);
  }
  return level[0];
}
uint64_t reduce(std::vector<uint64_t> elements, tutti_dtype dtype, tutti_op op);

uint64_t scramble(uint64_t value);
// An element that varies with `key`. Any order of reducing a few hundred of them with `op` gives the same result.
uint64_t sample(uint64_t key, tutti_dtype dtype, tutti_op op);

}  // namespace support
