#include "tests/support/reference.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace support {
namespace {

struct Format {
  int fraction, exponent;  // bits
  int bias() const { return (1 << (exponent - 1)) - 1; }
};

Format format_of(tutti_dtype dtype) {
  return std::array{Format{10, 5}, Format{7, 8}, Format{23, 8}, Format{52, 11}}.at(dtype - TUTTI_FLOAT16);
}

uint64_t mask_of(tutti_dtype dtype) { return ~uint64_t{0} >> (64 - 8 * width_of(dtype)); }

double combine_floats(double a, double b, tutti_op op, bool single) {
  if (op == TUTTI_MIN || op == TUTTI_MAX) {
    if (std::isnan(a) || std::isnan(b)) return NAN;
    const bool a_is_less = a < b || (a == b && std::signbit(a));
    return a_is_less == (op == TUTTI_MIN) ? a : b;
  }
  const double exact = op == TUTTI_PROD ? a * b : a + b;
  return single ? static_cast<float>(exact) : exact;
}

uint64_t combine_integers(uint64_t a, uint64_t b, tutti_dtype dtype, tutti_op op) {
  const uint64_t sign = dtype <= TUTTI_INT64 ? mask_of(dtype) / 2 + 1 : 0;
  switch (op) {
    case TUTTI_SUM: return dtype == TUTTI_BOOL ? a | b : (a + b) & mask_of(dtype);
    case TUTTI_PROD: return (a * b) & mask_of(dtype);
    case TUTTI_MIN: return (a ^ sign) < (b ^ sign) ? a : b;
    case TUTTI_MAX: return (a ^ sign) < (b ^ sign) ? b : a;
    case TUTTI_BAND: return a & b;
    case TUTTI_BOR: return a | b;
    case TUTTI_BXOR: return a ^ b;
    case TUTTI_LAND: return a && b;
    case TUTTI_LXOR: return !a != !b;
    default: return a || b;
  }
}

}  // namespace

size_t width_of(tutti_dtype dtype) {
  if (dtype <= TUTTI_UINT64) return size_t{1} << dtype % 4;
  if (dtype > TUTTI_OPAQUE(0)) return dtype - TUTTI_OPAQUE(0);
  if (dtype > TUTTI_BOOL) return dtype % 2 ? 8 : 16;
  return dtype == TUTTI_BOOL ? 1 : dtype == TUTTI_FLOAT64 ? 8 : dtype == TUTTI_FLOAT32 ? 4 : 2;
}

bool is_float(tutti_dtype dtype) { return dtype >= TUTTI_FLOAT16 && dtype <= TUTTI_FLOAT64; }

uint64_t load(const std::byte* data, size_t index, tutti_dtype dtype) {
  uint64_t element = 0;
  std::memcpy(&element, data + index * width_of(dtype), width_of(dtype));
  return element;
}

void store(std::byte* data, size_t index, tutti_dtype dtype, uint64_t element) {
  std::memcpy(data + index * width_of(dtype), &element, width_of(dtype));
}

double to_double(uint64_t element, tutti_dtype dtype) {
  if (dtype == TUTTI_FLOAT64) return std::bit_cast<double>(element);
  if (dtype == TUTTI_FLOAT32) return std::bit_cast<float>(static_cast<uint32_t>(element));
  const Format format = format_of(dtype);
  const int fraction = static_cast<int>(element % (1 << format.fraction));
  const int exponent = static_cast<int>((element & 0x7fff) >> format.fraction);
  double value = std::ldexp(fraction + (exponent ? 1 << format.fraction : 0),
                            std::max(exponent, 1) - format.bias() - format.fraction);
  if (exponent == (1 << format.exponent) - 1) value = fraction ? NAN : INFINITY;
  return element & 0x8000 ? -value : value;
}

uint64_t from_double(double value, tutti_dtype dtype) {
  if (std::isnan(value)) value = NAN;
  if (dtype == TUTTI_FLOAT64) return std::bit_cast<uint64_t>(value);
  if (dtype == TUTTI_FLOAT32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const Format format = format_of(dtype);
  const uint64_t sign = std::signbit(value) ? 0x8000 : 0, infinity = 0x7fff >> format.fraction << format.fraction;
  if (std::isnan(value)) return infinity | 1 << (format.fraction - 1);
  if (std::isinf(value) || value == 0) return sign | (value == 0 ? 0 : infinity);
  const int exponent = std::max(std::ilogb(value), 1 - format.bias());
  const auto steps = static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.fraction - exponent)));
  return sign | std::min(infinity, (static_cast<uint64_t>(exponent + format.bias() - 1) << format.fraction) + steps);
}

uint64_t nan_of(const std::vector<uint64_t>& operands, tutti_dtype dtype, bool quiet) {
  const uint64_t payloads = uint64_t{1} << (format_of(dtype).fraction - 1);
  uint64_t greatest = 0;
  for (const uint64_t operand : operands) {
    if (!std::isnan(to_double(operand, dtype)) || operand % payloads < greatest % payloads) continue;
    greatest = operand % payloads == greatest % payloads ? greatest | operand : operand;
  }
  if (const volatile double infinity = INFINITY; !greatest && std::signbit(infinity - infinity))
    greatest = from_double(-0.0, dtype);
  return quiet ? greatest | from_double(NAN, dtype) : greatest;
}

uint64_t reduce(std::vector<uint64_t> elements, tutti_dtype dtype, tutti_op op) {
  if (elements.size() == 1) return elements[0];
  if (!is_float(dtype))
    return pairwise(std::move(elements), [&](uint64_t a, uint64_t b) { return combine_integers(a, b, dtype, op); });
  const bool single = dtype != TUTTI_FLOAT64;
  std::vector<double> values(elements.size());
  std::ranges::transform(elements, values.begin(), [&](uint64_t element) { return to_double(element, dtype); });
  double result = pairwise(std::move(values), [&](double a, double b) {
    const double combined = combine_floats(a, b, op, single);
    if (std::isnan(combined) && !std::isunordered(a, b)) elements.push_back(nan_of({}, dtype));
    return combined;
  });
  if (std::isnan(result)) return nan_of(elements, dtype, op != TUTTI_MIN && op != TUTTI_MAX);
  if (op == TUTTI_AVG) result /= static_cast<double>(elements.size());
  return from_double(single ? static_cast<float>(result) : result, dtype);
}

uint64_t scramble(uint64_t value) {
  for (int round = 0; round < 2; ++round) value = (value ^ value >> 29) * 0x9e3779b97f4a7c15 + 1;
  return value ^ value >> 32;
}

uint64_t sample(uint64_t key, tutti_dtype dtype, tutti_op op) {
  const uint64_t random = scramble(key);
  if (dtype == TUTTI_BOOL) return random % 3 != 0;
  if (!is_float(dtype)) return op >= TUTTI_LAND && random % 3 == 0 ? 0 : (random | (op == TUTTI_PROD)) & mask_of(dtype);
  if (op == TUTTI_PROD) return from_double(std::ldexp(random & 8 ? -1 : 1, static_cast<int>(random % 3) - 1), dtype);
  return from_double(static_cast<double>(random % 401) - 150, dtype);
}

}  // namespace support
