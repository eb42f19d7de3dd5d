#include "lib/reduce/locations.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

namespace tutti::core {
namespace {

// All is done on the values' bits and without a branch, since which operand wins cannot be predicted.
template <class T, bool kLeast>
struct Locate {
  using Word = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  static constexpr Word kHighest = std::numeric_limits<Word>::max(), kLowest = std::numeric_limits<Word>::min();

  struct Operand {
    Word value, place;  // the lower place wins
    int32_t index;
  };

  static Word pick(bool first, Word a, Word b) { return b ^ ((a ^ b) & -static_cast<Word>(first)); }

  static Operand read(const std::byte* pair) {
    Operand operand{};
    std::memcpy(&operand.value, pair, sizeof(T));
    std::memcpy(&operand.index, pair + sizeof(T), sizeof operand.index);
    const Word bits = operand.value;
    const Word rising = std::is_integral_v<T> ? bits : bits ^ (bits >> (8 * sizeof(T) - 1) & kHighest);
    operand.place = kLeast ? rising : ~rising;
    if constexpr (std::is_floating_point_v<T>) {
      const bool nan = (bits & kHighest) > std::bit_cast<Word>(std::numeric_limits<T>::infinity());
      operand.value = pick(nan, std::bit_cast<Word>(std::numeric_limits<T>::quiet_NaN()), bits);
      operand.place = pick(nan, kLowest, operand.place);
    }
    return operand;
  }

  static void binary(std::byte* out, std::byte* also, const std::byte* a, const std::byte* b, size_t count,
                     Hints /*hints*/) {
    for (size_t at = 0; at < count * 2 * sizeof(T); at += 2 * sizeof(T)) {
      const Operand x = read(a + at), y = read(b + at);
      const bool first = (x.place < y.place) | ((x.place == y.place) & (x.index < y.index));
      const Word value = pick(first, x.value, y.value);
      const std::array<int32_t, 2> padded{static_cast<int32_t>(pick(first, x.index, y.index)), 0};
      for (std::byte* sink : {out, also}) {
        if (!sink) continue;
        std::memcpy(sink + at, &value, sizeof(T));
        std::memcpy(sink + at + sizeof(T), padded.data(), sizeof(T));
      }
    }
  }
};

template <class T>
Binary location_binary(tutti_op op) {
  return op == TUTTI_MINLOC ? Locate<T, true>::binary : op == TUTTI_MAXLOC ? Locate<T, false>::binary : nullptr;
}

}  // namespace

Binary find_location_kernel(tutti_dtype dtype, tutti_op op) {
  switch (dtype) {
    case TUTTI_INT32_INDEX: return location_binary<int32_t>(op);
    case TUTTI_INT64_INDEX: return location_binary<int64_t>(op);
    case TUTTI_FLOAT32_INDEX: return location_binary<float>(op);
    case TUTTI_FLOAT64_INDEX: return location_binary<double>(op);
    default: return nullptr;
  }
}

}  // namespace tutti::core
