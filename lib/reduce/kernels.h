// The vector loops, for the best instruction set of the CPU that runs them. Addresses need only the alignment of
// the element's members.
//
// Every CPU and every position in a buffer follow the same rules: integers wrap; a float result that is not a number
// has the greatest payload among its operands' NaNs; min and max propagate NaN, and put -0 below +0; narrowing rounds
// to nearest even.
#pragma once

#include <tutti/tutti.h>

#include <cmath>
#include <cstddef>

namespace tutti::core {

// Where a loop's memory is, and what becomes of it. Hints change the speed and never the result.
using Hints = unsigned;
// Another core has just written this operand, and this one will write there next. Fetching its lines for writing makes
// that one exchange between the cores and not two.
inline constexpr Hints kClaimFirst = 1, kClaimSecond = 2;
inline constexpr Hints kFar = 4;     // the buffers are larger than the core's own caches
inline constexpr Hints kStream = 8;  // `out` will have left every cache before it is read

// out[i] = a[i] op b[i], and the same to `also` unless it is null. Any two pointers may be equal.
using Binary = void (*)(std::byte* out, std::byte* also, const std::byte* a, const std::byte* b, size_t count,
                        Hints hints);
using Convert = void (*)(std::byte* out, const std::byte* in, size_t count);

struct Kernels {
  Binary binary = nullptr;                    // null for a pairing that has no meaning; an average is a sum here
  Convert widen = nullptr, narrow = nullptr;  // for 16-bit floats: to and from float32
  void (*divide)(std::byte* data, size_t count, int by) = nullptr;  // for the wider floats, and complex numbers
  // For floats and complex numbers. The type must hold `factor` exactly.
  void (*scale)(std::byte* out, const std::byte* in, size_t count, double factor) = nullptr;
};

Kernels find_kernels(tutti_dtype dtype, tutti_op op);

void copy_with_hints(std::byte* out, const std::byte* in, size_t bytes, Hints hints);

// Those that make this CPU faster.
Hints useful_hints();

const char* vector_target();
// For tests: of those that this CPU has, counted from the best. False past the last.
bool choose_vector_target(size_t index);

// Annex G of the C standard: a product (a + bi)(c + di) that has come out as two NaNs may really be infinite. It has no
// call in it, since one would make a loop keep its vectors in memory.
template <class T>
[[gnu::always_inline]] inline void recover_infinities(T a, T b, T c, T d, T& real, T& imaginary) {
  if (!std::isnan(real) || !std::isnan(imaginary)) return;
  const bool first = std::isinf(a) || std::isinf(b), second = std::isinf(c) || std::isinf(d);
  if (!first && !second && !std::isinf(a * c) && !std::isinf(b * d) && !std::isinf(a * d) && !std::isinf(b * c)) return;
  const auto direction = [](T part, bool of_infinity) {
    return of_infinity || std::isnan(part) ? std::copysign(std::isinf(part) ? T{1} : T{0}, part) : part;
  };
  a = direction(a, first), b = direction(b, first), c = direction(c, second), d = direction(d, second);
  real = T{INFINITY} * (a * c - b * d);
  imaginary = T{INFINITY} * (a * d + b * c);
}

}  // namespace tutti::core
