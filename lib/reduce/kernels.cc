#include "lib/reduce/kernels.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

#include "lib/base/prefetch.h"

// SSSE3 adds nothing to SSE4 on any machine with an RDMA card, and each target costs build time.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#define HWY_IS_DEBUG_BUILD 0  // its assertions are in its library too
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lib/reduce/kernels.cc"
#include <hwy/foreach_target.h>  // before highway.h
// Compiled once for each target:
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "lib/reduce/formats-inl.h"
#include "lib/reduce/pairs-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::core::HWY_NAMESPACE {

// The operations, on vectors of any width. One that rounds may give any NaN for a NaN; any other may give anything.

struct Sum {
  static constexpr bool kRounds = true;
  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V b) {
    return hn::Add(a, b);
  }
};

struct Product {
  static constexpr bool kRounds = true;
  template <class D, class V>
  static HWY_INLINE V apply(D d, V a, V b) {
    using T = hn::TFromD<D>;
    if constexpr (hwy::IsFloat<T>() || sizeof(T) == 2 || sizeof(T) == 4) {
      return hn::Mul(a, b);
    } else {  // no instruction multiplies these lanes
      HWY_ALIGN T x[hn::MaxLanes(D())], y[hn::MaxLanes(D())];
      hn::Store(a, d, x);
      hn::Store(b, d, y);
      for (size_t i = 0; i < hn::MaxLanes(D()); ++i) x[i] = static_cast<T>(x[i] * y[i]);
      return hn::Load(d, x);
    }
  }
};

template <bool kLeast>
struct Extreme {
  static constexpr bool kRounds = false;
  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V b) {
    if constexpr (hwy::IsFloat<hn::TFromD<D>>()) {
      // Of two zeros, an instruction may give either.
      return kLeast ? hn::Or(hn::Min(a, b), hn::Min(b, a)) : hn::And(hn::Max(a, b), hn::Max(b, a));
    } else {
      return kLeast ? hn::Min(a, b) : hn::Max(a, b);
    }
  }
};

// The same on the bits of 16-bit floats, which are ordered as integers unless both are negative.
template <bool kLeast>
struct ExtremeOfBits {
  static constexpr bool kRounds = false;
  template <class D, class V>
  static HWY_INLINE V apply(D d, V a, V b) {
    const V low = hn::Min(a, b), high = hn::Max(a, b);
    return hn::IfThenElse(hn::Lt(high, hn::Zero(d)), kLeast ? high : low, kLeast ? low : high);
  }
};

template <tutti_op kOp>
struct Bitwise {
  static constexpr bool kRounds = false;
  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V b) {
    return kOp == TUTTI_BAND ? hn::And(a, b) : kOp == TUTTI_BOR ? hn::Or(a, b) : hn::Xor(a, b);
  }
};

template <tutti_op kOp>
struct Logical {
  static constexpr bool kRounds = false;
  template <class D, class V>
  static HWY_INLINE V apply(D d, V a, V b) {
    const auto truth = [&](V v) HWY_ATTR { return hn::IfThenZeroElse(hn::Eq(v, hn::Zero(d)), hn::Set(d, 1)); };
    return Bitwise<kOp>::apply(d, truth(a), truth(b));
  }
};

struct First {
  static constexpr bool kRounds = false;
  template <class D, class V>
  static HWY_INLINE V apply(D /*d*/, V a, V /*b*/) {
    return a;
  }
};

// An operation on two arrays, with the rule for NaNs. That is dear and seldom needed, so it is a branch.
template <class Format, class Op>
struct Lanewise {
  using T = typename Format::Stored;
  using Bits = typename Format::Bits;

  template <class D>
  HWY_INLINE auto unsettled(D d, size_t i) const {
    return Format::template combine<Op>(d, hn::LoadU(d, a + i), hn::LoadU(d, b + i));
  }

  template <class D, class V>
  HWY_INLINE auto nans(D d, size_t i, V result) const {
    const auto is_nan = [&](V v) HWY_ATTR {
      if constexpr (hwy::IsFloat<T>())
        return hn::IsNaN(v);
      else
        return hn::RebindMask(d, Bits::is_nan(hn::RebindToSigned<D>(), hn::BitCast(hn::RebindToSigned<D>(), v)));
    };
    return Op::kRounds ? is_nan(result) : hn::Or(is_nan(hn::LoadU(d, a + i)), is_nan(hn::LoadU(d, b + i)));
  }

  template <class D>
  HWY_INLINE auto one(D d, size_t i) const {
    const auto result = unsettled(d, i);
    if constexpr (!std::is_void_v<Bits>) {
      if (const auto wrong = nans(d, i, result); HWY_UNLIKELY(!hn::AllFalse(d, wrong))) {
        const hn::RebindToSigned<D> s;
        const auto nan =
            Bits::greatest_nan(s, hn::BitCast(s, hn::LoadU(d, a + i)), hn::BitCast(s, hn::LoadU(d, b + i)));
        return hn::IfThenElse(wrong, hn::BitCast(d, Op::kRounds ? Bits::quieted(s, nan) : nan), result);
      }
    }
    return result;
  }

  // Four vectors share one test.
  template <class D, class Store>
  HWY_INLINE void four(D d, size_t i, Store store) const {
    const size_t j = i + hn::Lanes(d), k = j + hn::Lanes(d), l = k + hn::Lanes(d);
    const auto w = unsettled(d, i), x = unsettled(d, j), y = unsettled(d, k), z = unsettled(d, l);
    const auto wrong = hn::Or(hn::Or(nans(d, i, w), nans(d, j, x)), hn::Or(nans(d, k, y), nans(d, l, z)));
    if (HWY_LIKELY(hn::AllFalse(d, wrong))) return store(w, i), store(x, j), store(y, k), store(z, l);
#pragma GCC unroll 1
    for (; i <= l; i += hn::Lanes(d)) store(one(d, i), i);
  }

  const T *a, *b;
};

// The loops decide what to fetch and how to store once for each strip, as tests for each line would halve their speed.
constexpr size_t kStrip = 4 * kLine, kAhead = 6 * kStrip;

// The arrays of a loop that are worth fetching ahead, by the state in which it needs their lines.
class Fetcher {
 public:
  HWY_INLINE Fetcher(const void* out, const void* also, const void* a, const void* b, Hints hints) {
    const auto add = [](std::array<const char*, 4>& list, const void* array) {
      *std::ranges::find(list, nullptr) = static_cast<const char*>(array);
    };
    if (hints & (kClaimFirst | kFar)) add(hints & kClaimFirst ? written_ : read_, a);
    if (hints & (kClaimSecond | kFar)) add(hints & kClaimSecond ? written_ : read_, b);
    if ((hints & (kFar | kStream)) == kFar) add(written_, out);
    if (also != a && also != b) add(written_, also);
  }

  HWY_INLINE void fetch_strip(size_t offset) const {
    for (size_t at = 0; at < 2 && read_[at]; ++at)
      each_line(read_[at] + offset, [](const char* line) { __builtin_prefetch(line, 0, 2); });
    for (size_t at = 0; at < 4 && written_[at]; ++at) each_line(written_[at] + offset, fetch_for_writing);
  }

 private:
  template <class Fetch>
  static HWY_INLINE void each_line(const char* strip, Fetch fetch) {
    fetch(strip), fetch(strip + kLine), fetch(strip + 2 * kLine), fetch(strip + 3 * kLine);
  }

  std::array<const char*, 4> read_{}, written_{};
};

// Nothing is fetched from beyond the range, where another core may be at work.
template <class Format, class Op>
HWY_INLINE void combine(std::byte* out_bytes, std::byte* also_bytes, const std::byte* a, const std::byte* b,
                        size_t count, Hints hints) {
  using T = typename Format::Stored;
  const Lanewise<Format, Op> results{reinterpret_cast<const T*>(a),
                                     reinterpret_cast<const T*>(std::is_same_v<Op, First> ? a : b)};
  T *const out = reinterpret_cast<T*>(out_bytes), *const also = reinterpret_cast<T*>(also_bytes);
  constexpr bool kHasNans = !std::is_void_v<typename Format::Bits>;
  const typename Format::Tag d;
  const hn::CappedTag<T, 1> one;
  const auto store = [&](auto tag, auto result, size_t at) HWY_ATTR {
    hn::StoreU(result, tag, out + at);
    if (also) hn::StoreU(result, tag, also + at);
  };
  const auto put = [&](auto tag, size_t at) HWY_ATTR { store(tag, results.one(tag, at), at); };
  size_t i = 0;
  const auto strip = [&](auto way) HWY_ATTR {
    if constexpr (kHasNans) {
#pragma GCC unroll 1
      for (size_t lane = 0; lane < kStrip / sizeof(T); lane += 4 * hn::Lanes(d)) results.four(d, i + lane, way);
    } else {
#pragma GCC unroll 2
      for (size_t lane = 0; lane < kStrip / sizeof(T); lane += hn::Lanes(d)) way(results.one(d, i + lane), i + lane);
    }
  };
  if (hints) {
    for (; hints & kStream && i < count && reinterpret_cast<uintptr_t>(out + i) % kLine; ++i) put(one, i);
    const Fetcher fetcher(out, also, a, b, hints);
    const size_t end = count * sizeof(T);
    for (size_t fetched = i * sizeof(T); i * sizeof(T) + kStrip <= end; i += kStrip / sizeof(T)) {
      for (; fetched <= std::min(i * sizeof(T) + kAhead, end - kStrip); fetched += kStrip) fetcher.fetch_strip(fetched);
      if (hints & kStream)
        strip([&](auto result, size_t at) HWY_ATTR {
          hn::Stream(result, d, out + at);
          if (also) hn::StoreU(result, d, also + at);
        });
      else if (also)
        strip([&](auto result, size_t at)
                  HWY_ATTR { hn::StoreU(result, d, out + at), hn::StoreU(result, d, also + at); });
      else
        strip([&](auto result, size_t at) HWY_ATTR { hn::StoreU(result, d, out + at); });
    }
  }
  if constexpr (kHasNans) {
    if (i + hn::Lanes(d) <= count) {
      for (; i + 4 * hn::Lanes(d) <= count; i += 4 * hn::Lanes(d))
        results.four(d, i, [&](auto result, size_t at) HWY_ATTR { store(d, result, at); });
      for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) put(d, i);
    }
    const hn::CappedTag<T, 2> two;
    for (; i + hn::Lanes(two) <= count; i += hn::Lanes(two)) put(two, i);
    if (i < count) put(one, i);
  } else {
    for (; also && i + 2 * hn::Lanes(d) <= count; i += 2 * hn::Lanes(d)) put(d, i), put(d, i + hn::Lanes(d));
    for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) put(d, i);
    for (; i < count; ++i) put(one, i);
  }
  if (hints & kStream) hwy::FlushStream();
}

template <class Format, class Op>
HWY_NOINLINE void combine_in_full(std::byte* out, std::byte* also, const std::byte* a, const std::byte* b, size_t count,
                                  Hints hints) {
  combine<Format, Op>(out, also, a, b, count, hints);
}

// A small call is spared the setting up of all that it does not use.
template <class Format, class Op>
void binary(std::byte* out, std::byte* also, const std::byte* a, const std::byte* b, size_t count, Hints hints) {
  if (also || hints) return combine_in_full<Format, Op>(out, also, a, b, count, hints);
  combine<Format, Op>(out, nullptr, a, b, count, 0);
}

// Calls `body` with a tag and an index: whole vectors first, and then single lanes.
template <class T, class Body>
HWY_INLINE void for_lanes(size_t count, Body body) {
  const hn::ScalableTag<T> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) body(d, i);
  for (; i < count; ++i) body(hn::CappedTag<T, 1>(), i);
}

template <class Format>
void widen(std::byte* out, const std::byte* in, size_t count) {
  for_lanes<float>(count, [&](auto d, size_t i) HWY_ATTR {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, decltype(d)>(), reinterpret_cast<const uint16_t*>(in) + i);
    hn::StoreU(Format::widen(d, bits), d, reinterpret_cast<float*>(out) + i);
  });
}

template <class Format>
void narrow(std::byte* out, const std::byte* in, size_t count) {
  for_lanes<float>(count, [&](auto d, size_t i) HWY_ATTR {
    const auto bits = Format::narrow(d, hn::LoadU(d, reinterpret_cast<const float*>(in) + i));
    hn::StoreU(bits, hn::Rebind<uint16_t, decltype(d)>(), reinterpret_cast<uint16_t*>(out) + i);
  });
}

// An element is kParts floats.
template <class T, size_t kParts = 1>
void divide(std::byte* data, size_t count, int by) {
  for_lanes<T>(kParts * count, [&](auto d, size_t i) HWY_ATTR {
    T* at = reinterpret_cast<T*>(data) + i;
    const auto value = hn::LoadU(d, at);
    hn::StoreU(settle(d, hn::Div(value, hn::Set(d, static_cast<T>(by))), value, value), d, at);
  });
}

template <class T, size_t kParts = 1>
void scale(std::byte* out, const std::byte* in, size_t count, double factor) {
  for_lanes<T>(kParts * count, [&](auto d, size_t i) HWY_ATTR {
    const auto value = hn::LoadU(d, reinterpret_cast<const T*>(in) + i), by = hn::Set(d, static_cast<T>(factor));
    hn::StoreU(settle(d, hn::Mul(value, by), value, by), d, reinterpret_cast<T*>(out) + i);
  });
}

template <class Format>
void scale_narrow(std::byte* out, const std::byte* in, size_t count, double factor) {
  for_lanes<float>(count, [&](auto d, size_t i) HWY_ATTR {
    const hn::Rebind<uint16_t, decltype(d)> bits;
    const auto value = Format::widen(d, hn::LoadU(bits, reinterpret_cast<const uint16_t*>(in) + i));
    const auto by = hn::Set(d, static_cast<float>(factor));
    hn::StoreU(Format::narrow(d, settle(d, hn::Mul(value, by), value, by)), bits, reinterpret_cast<uint16_t*>(out) + i);
  });
}

template <class T>
void complex_sum(std::byte* out, std::byte* also, const std::byte* a, const std::byte* b, size_t count, Hints hints) {
  binary<Real<T>, Sum>(out, also, a, b, 2 * count, hints);
}

template <class T>
Binary location_binary(tutti_op op) {
  return op == TUTTI_MINLOC ? pairs<Locate<T, true>> : op == TUTTI_MAXLOC ? pairs<Locate<T, false>> : nullptr;
}

template <class T>
Kernels complex_kernels(tutti_op op) {
  const Binary binary = op == TUTTI_PROD                     ? pairs<ComplexProduct<T>>
                        : op == TUTTI_SUM || op == TUTTI_AVG ? complex_sum<T>
                                                             : nullptr;
  return {binary, nullptr, nullptr, divide<T, 2>, scale<T, 2>};
}

template <class Format, bool kLeast>
Binary extreme_binary() {
  if constexpr (sizeof(typename Format::Stored) == 2)
    return binary<Plain<int16_t, typename Format::Bits>, ExtremeOfBits<kLeast>>;
  else
    return binary<Format, Extreme<kLeast>>;
}

template <class Format>
Binary float_binary(tutti_op op) {
  switch (op) {
    case TUTTI_SUM:
    case TUTTI_AVG: return binary<Format, Sum>;
    case TUTTI_PROD: return binary<Format, Product>;
    case TUTTI_MIN: return extreme_binary<Format, true>();
    case TUTTI_MAX: return extreme_binary<Format, false>();
    default: return nullptr;
  }
}

// Only order depends on the sign, and bitwise operations on the width only for their count.
template <class T>
Binary integer_binary(tutti_op op) {
  using Bits = Plain<hwy::MakeUnsigned<T>>;
  switch (op) {
    case TUTTI_SUM: return binary<Bits, Sum>;
    case TUTTI_PROD: return binary<Bits, Product>;
    case TUTTI_MIN: return binary<Plain<T>, Extreme<true>>;
    case TUTTI_MAX: return binary<Plain<T>, Extreme<false>>;
    case TUTTI_BAND: return binary<Bits, Bitwise<TUTTI_BAND>>;
    case TUTTI_BOR: return binary<Bits, Bitwise<TUTTI_BOR>>;
    case TUTTI_BXOR: return binary<Bits, Bitwise<TUTTI_BXOR>>;
    case TUTTI_LAND: return binary<Bits, Logical<TUTTI_BAND>>;
    case TUTTI_LOR: return binary<Bits, Logical<TUTTI_BOR>>;
    case TUTTI_LXOR: return binary<Bits, Logical<TUTTI_BXOR>>;
    default: return nullptr;
  }
}

Binary bool_binary(tutti_op op) {
  switch (op) {
    case TUTTI_BXOR:
    case TUTTI_LXOR: return integer_binary<uint8_t>(TUTTI_LXOR);
    case TUTTI_PROD:
    case TUTTI_MIN:
    case TUTTI_BAND:
    case TUTTI_LAND: return integer_binary<uint8_t>(TUTTI_LAND);
    case TUTTI_SUM:
    case TUTTI_MAX:
    case TUTTI_BOR:
    case TUTTI_LOR: return integer_binary<uint8_t>(TUTTI_LOR);
    default: return nullptr;
  }
}

Kernels lookup(tutti_dtype dtype, tutti_op op) {
  switch (dtype) {
    case TUTTI_INT8: return {integer_binary<int8_t>(op)};
    case TUTTI_INT16: return {integer_binary<int16_t>(op)};
    case TUTTI_INT32: return {integer_binary<int32_t>(op)};
    case TUTTI_INT64: return {integer_binary<int64_t>(op)};
    case TUTTI_UINT8: return {integer_binary<uint8_t>(op)};
    case TUTTI_UINT16: return {integer_binary<uint16_t>(op)};
    case TUTTI_UINT32: return {integer_binary<uint32_t>(op)};
    case TUTTI_UINT64: return {integer_binary<uint64_t>(op)};
    case TUTTI_FLOAT16: return {float_binary<Half>(op), widen<Half>, narrow<Half>, nullptr, scale_narrow<Half>};
    case TUTTI_BFLOAT16:
      return {float_binary<Bfloat16>(op), widen<Bfloat16>, narrow<Bfloat16>, nullptr, scale_narrow<Bfloat16>};
    case TUTTI_FLOAT32: return {float_binary<Real<float>>(op), nullptr, nullptr, divide<float>, scale<float>};
    case TUTTI_FLOAT64: return {float_binary<Real<double>>(op), nullptr, nullptr, divide<double>, scale<double>};
    case TUTTI_BOOL: return {bool_binary(op)};
    case TUTTI_COMPLEX64: return complex_kernels<float>(op);
    case TUTTI_COMPLEX128: return complex_kernels<double>(op);
    case TUTTI_INT32_INDEX: return {location_binary<int32_t>(op)};
    case TUTTI_INT64_INDEX: return {location_binary<int64_t>(op)};
    case TUTTI_FLOAT32_INDEX: return {location_binary<float>(op)};
    case TUTTI_FLOAT64_INDEX: return {location_binary<double>(op)};
    default: return {};
  }
}

void copy(std::byte* out, const std::byte* in, size_t bytes, Hints hints) {
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(out) % kLine);
  const size_t end = head + (bytes - head) / kLine * kLine;
  if (head) std::memcpy(out, in, head);
  combine<Plain<uint8_t>, First>(out + head, nullptr, in + head, nullptr, end - head, hints);
  if (end < bytes) std::memcpy(out + end, in + end, bytes - end);
}

int64_t target() { return HWY_TARGET; }

}  // namespace tutti::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::core {

namespace {

// Highway's own dispatch needs its shared library, whose loading spends 3 to 6 ms on calibrating a timer.
struct VectorTarget {
  decltype(&HWY_STATIC_DISPATCH(lookup)) lookup;
  decltype(&HWY_STATIC_DISPATCH(copy)) copy;
  decltype(&HWY_STATIC_DISPATCH(target)) target;
};

// The best first, and then nothing.
std::array<VectorTarget, 5> supported_targets() {
  std::array<VectorTarget, 5> all{};
  size_t count = 0;
  const auto add = [&](bool supported, VectorTarget target) {
    if (supported && target.lookup) all.at(count++) = target;
  };
#if HWY_ARCH_X86
#define HAS __builtin_cpu_supports
#define TARGET(choose) {choose(lookup), choose(copy), choose(target)}
  __builtin_cpu_init();
  const bool sse4 = HAS("sse4.2") && HAS("aes") && HAS("pclmul");
  const bool avx2 = sse4 && HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2");
  add(avx2 && HAS("avx512f") && HAS("avx512vl") && HAS("avx512dq") && HAS("avx512bw"), TARGET(HWY_CHOOSE_AVX3));
  add(avx2, TARGET(HWY_CHOOSE_AVX2));
  add(sse4, TARGET(HWY_CHOOSE_SSE4));
#undef TARGET
#undef HAS
#endif
  add(true, {&HWY_STATIC_DISPATCH(lookup), &HWY_STATIC_DISPATCH(copy), &HWY_STATIC_DISPATCH(target)});
  return all;
}

VectorTarget& chosen_target() {
  static VectorTarget chosen = supported_targets()[0];
  return chosen;
}

}  // namespace

bool choose_vector_target(size_t index) {
  const VectorTarget target = supported_targets().at(index);
  if (target.lookup) chosen_target() = target;
  return target.lookup != nullptr;
}

Kernels find_kernels(tutti_dtype dtype, tutti_op op) { return chosen_target().lookup(dtype, op); }

void copy_with_hints(std::byte* out, const std::byte* in, size_t bytes, Hints hints) {
  chosen_target().copy(out, in, bytes, hints);
}

// Skylake's server cores and their two successors keep too few streaming stores in flight. AMD's cores fetch ahead by
// themselves, and asking them to costs a tenth to a fifth.
Hints useful_hints() {
#if HWY_ARCH_X86
  if (__builtin_cpu_is("skylake-avx512") || __builtin_cpu_is("cascadelake") || __builtin_cpu_is("cooperlake"))
    return ~kStream;
  if (__builtin_cpu_is("amd")) return kStream;
#endif
  return ~Hints{0};
}

const char* vector_target() { return hwy::TargetName(chosen_target().target()); }

}  // namespace tutti::core
#endif
