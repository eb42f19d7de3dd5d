#include "tests/support/elements.h"

#include <array>
#include <cmath>
#include <complex>
#include <cstring>
#include <stdexcept>
#include <tuple>

namespace support {
namespace {

constexpr size_t kOpaquePeriod = 14;

bool is_complex(tutti_dtype dtype) { return dtype == TUTTI_COMPLEX64 || dtype == TUTTI_COMPLEX128; }
bool is_indexed(tutti_dtype dtype) { return dtype >= TUTTI_INT32_INDEX && dtype <= TUTTI_FLOAT64_INDEX; }
bool is_opaque(tutti_dtype dtype) { return dtype > TUTTI_OPAQUE(0); }

// Of `first`.
tutti_dtype part_of(tutti_dtype dtype) {
  constexpr std::array kParts{TUTTI_FLOAT32, TUTTI_FLOAT64, TUTTI_INT32, TUTTI_INT64, TUTTI_FLOAT32, TUTTI_FLOAT64};
  return dtype <= TUTTI_BOOL ? dtype : kParts.at(dtype - TUTTI_COMPLEX64);
}

double factor_of(int rank) { return std::array{0.5, -2.0, 1.0, 4.0, -0.25}.at(rank % 5); }

// Odd and even places have different ops. An ordered one composes maps x -> ax + b modulo 16, where a is odd.
uint8_t combine_bytes(unsigned lower, unsigned higher, size_t place, bool ordered) {
  if (!ordered) return place % 2 ? lower ^ higher : lower + higher;
  if (place % 2) std::swap(lower, higher);
  const unsigned slope = higher >> 4 | 1;
  return (slope * (lower >> 4 | 1)) << 4 | ((slope * lower + higher) & 15);
}

template <bool kInOrder>
void user_function(const void* in, void* inout, size_t count, tutti_dtype dtype, void* /*context*/) {
  const size_t width = width_of(dtype), alignment = std::min<size_t>(width & -width, 64);
  if ((reinterpret_cast<uintptr_t>(in) | reinterpret_cast<uintptr_t>(inout)) % alignment)
    throw std::runtime_error("the op was given misaligned elements");
  const auto* lower = static_cast<const uint8_t*>(in);
  auto* higher = static_cast<uint8_t*>(inout);
  for (size_t start = 0; start < count * width; start += width)
    for (size_t place = 0; place < width; ++place)
      higher[start + place] = combine_bytes(lower[start + place], higher[start + place], place, kInOrder);
}

Element combine_opaque(Element lower, Element higher, bool ordered) {
  Element result;
  for (size_t place = 0; place < kOpaquePeriod; ++place) {
    const auto half = place < 8 ? &Element::first : &Element::second;
    const size_t shift = place % 8 * 8;
    result.*half |= uint64_t{combine_bytes(lower.*half >> shift & 255, higher.*half >> shift & 255, place, ordered)}
                    << shift;
  }
  return result;
}

Element multiply_complex(Element x, Element y, tutti_dtype part) {
  const auto times = [&](uint64_t a, uint64_t b) { return to_double(reduce({a, b}, part, TUTTI_PROD), part); };
  const auto rounded = [&](double value) {
    return std::isnan(value) ? nan_of({x.first, x.second, y.first, y.second}, part) : from_double(value, part);
  };
  const double real = times(x.first, y.first) - times(x.second, y.second),
               imaginary = times(x.first, y.second) + times(x.second, y.first);
  if (!std::isnan(real) || !std::isnan(imaginary)) return {rounded(real), rounded(imaginary)};
  // The compiler's own product recovers infinities.
  const auto product = [&]<class T>(T /*type*/) {
    const auto value = [&](Element z) { return std::complex<T>(to_double(z.first, part), to_double(z.second, part)); };
    return std::complex<double>(value(x) * value(y));
  };
  const std::complex<double> recovered = part == TUTTI_FLOAT32 ? product(0.0F) : product(0.0);
  return {rounded(recovered.real()), rounded(recovered.imag())};
}

// The operand with a NaN, or else the extreme value, or else the lower index, or else the extreme bits.
Element locate(Element x, Element y, tutti_dtype part, tutti_op op) {
  const auto order = [&](Element one) {
    const int64_t bits = width_of(part) == 4 ? static_cast<int32_t>(one.first) : static_cast<int64_t>(one.first);
    const int64_t whole = op == TUTTI_MINLOC ? bits : ~bits;
    const double real = is_float(part) ? to_double(one.first, part) * (op == TUTTI_MINLOC ? 1 : -1) : 0;
    return std::tuple(!std::isnan(real), std::isnan(real) ? 0 : real, is_float(part) ? 0 : whole,
                      static_cast<int32_t>(one.second), whole);
  };
  const Element best = order(x) < order(y) ? x : y;
  return {best.first, static_cast<uint32_t>(best.second)};
}

}  // namespace

const char* name_of(tutti_op op) {
  return op < kCommuting ? tutti_op_name(op) : std::array{"user op", "ordered op", "scaled sum"}.at(op - kCommuting);
}

tutti_op make_op(tutti_op op, int rank) {
  const tutti_status status = op == kCommuting   ? tutti_op_create(user_function<false>, nullptr, &op)
                              : op == kOrdered   ? tutti_op_create_ordered(user_function<true>, nullptr, &op)
                              : op == kScaledSum ? tutti_op_create_scaled_sum(factor_of(rank), &op)
                                                 : TUTTI_OK;
  if (status != TUTTI_OK) throw std::runtime_error(tutti_last_error());
  return op;
}

bool has_meaning(tutti_dtype dtype, tutti_op op) {
  if (is_opaque(dtype)) return op == kCommuting || op == kOrdered;
  if (is_indexed(dtype)) return op == TUTTI_MINLOC || op == TUTTI_MAXLOC;
  if (is_complex(dtype)) return op == TUTTI_SUM || op == TUTTI_PROD || op == TUTTI_AVG || op == kScaledSum;
  return is_float(dtype) ? op <= TUTTI_AVG || op == kScaledSum : op <= TUTTI_LXOR && op != TUTTI_AVG;
}

void store(std::byte* data, size_t index, tutti_dtype dtype, Element element) {
  if (is_opaque(dtype)) {
    const size_t width = width_of(dtype);
    for (size_t done = 0; done < width; done += kOpaquePeriod)
      std::memcpy(data + index * width + done, &element, std::min(kOpaquePeriod, width - done));
  } else if (dtype <= TUTTI_BOOL) {
    store(data, index, dtype, element.first);
  } else {
    store(data, 2 * index, part_of(dtype), element.first);
    store(data, 2 * index + 1, part_of(dtype), element.second);
  }
}

Element reduce(std::vector<Element> elements, tutti_dtype dtype, tutti_op op) {
  if (is_opaque(dtype))
    return pairwise(std::move(elements), [&](Element x, Element y) { return combine_opaque(x, y, op == kOrdered); });
  const tutti_dtype part = part_of(dtype);
  if (is_indexed(dtype))
    return pairwise(std::move(elements), [&](Element x, Element y) { return locate(x, y, part, op); });
  if (is_complex(dtype) && op == TUTTI_PROD)
    return pairwise(std::move(elements), [&](Element x, Element y) { return multiply_complex(x, y, part); });
  const auto each = [&](uint64_t Element::*half) {
    std::vector<uint64_t> all(elements.size());
    for (size_t rank = 0; rank < all.size(); ++rank) {
      all[rank] = elements[rank].*half;
      if (op == kScaledSum)
        all[rank] = from_double(to_double(all[rank], part) * factor_of(static_cast<int>(rank)), part);
    }
    return reduce(std::move(all), part, op == kScaledSum ? TUTTI_SUM : op);
  };
  return {each(&Element::first), is_complex(dtype) ? each(&Element::second) : 0};
}

Element sample(uint64_t key, int rank, tutti_dtype dtype, tutti_op op) {
  const uint64_t random = scramble(key), other = scramble(~key);
  if (is_opaque(dtype)) return {random, other};
  const tutti_dtype part = part_of(dtype);
  if (is_indexed(dtype)) return {sample(random % 5, part, TUTTI_SUM), static_cast<uint32_t>(other % 100 - 20)};
  if (!is_complex(dtype)) return {sample(key, dtype, op)};
  if (op != TUTTI_PROD) return {sample(key, part, op), sample(~key, part, op)};
  // A power of 1 + 2i has no part that is zero, whose sign would depend on the order. A few such factors stay exact.
  const double real = to_double(sample(key, part, op), part);
  return {from_double(real, part), from_double(rank < 8 ? 2 * real : 0, part)};
}

}  // namespace support
