// How each element type is stored, and brought to lanes that an operation can work on. kernels.cc includes this once
// for each vector target.
//
// Highway's own 16-bit conversions truncate, or lose infinities, on some targets, so they are used only where they are
// single instructions.
#if defined(TUTTI_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_FORMATS_INL_H
#undef TUTTI_FORMATS_INL_H
#else
#define TUTTI_FORMATS_INL_H
#endif

#include <hwy/highway.h>

#include <limits>

HWY_BEFORE_NAMESPACE();
namespace tutti::core::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kLine = 64;

// The bits of a float, as a signed integer of its width.
template <class Bits, int kFractionBits>
struct Encoding {
  static constexpr Bits kMagnitude = std::numeric_limits<Bits>::max(), kQuiet = Bits{1} << (kFractionBits - 1);
  static constexpr Bits kInfinity = kMagnitude >> kFractionBits << kFractionBits;

  template <class D, class V>
  static HWY_INLINE auto is_nan(D d, V v) {
    return hn::Gt(hn::And(v, hn::Set(d, kMagnitude)), hn::Set(d, kInfinity));
  }

  // Of the operands that are NaNs, the one with the greatest payload; 0 if none is. Which NaN an instruction gives
  // depends on the CPU and on the order of its operands, and this does not: of equals it gives the union of their bits.
  template <class D, class V>
  static HWY_INLINE V greatest_nan(D d, V a, V b) {
    const V x = hn::IfThenElseZero(is_nan(d, a), a), y = hn::IfThenElseZero(is_nan(d, b), b);
    const V compared = hn::Set(d, kMagnitude - kQuiet), p = hn::And(x, compared), q = hn::And(y, compared);
    return hn::Or(hn::IfThenZeroElse(hn::Lt(p, q), x), hn::IfThenZeroElse(hn::Lt(q, p), y));
  }

  // For 0, the NaN that the CPU gives for an invalid operation.
  template <class D, class V>
  static HWY_INLINE V quieted(D d, V nan) {
    const V sign = hn::IfThenElseZero(hn::Eq(nan, hn::Zero(d)), hn::Set(d, HWY_ARCH_X86 ? ~kMagnitude : 0));
    return hn::Or(hn::Or(nan, sign), hn::Set(d, kInfinity | kQuiet));
  }
};

template <class T>
using EncodingOf = Encoding<hwy::MakeSigned<T>, std::numeric_limits<T>::digits - 1>;

template <class D, class V, class... More>
HWY_INLINE V greatest_nan(D d, V first, V second, More... more) {
  const hn::RebindToSigned<D> s;
  const auto bits = EncodingOf<hn::TFromD<D>>::greatest_nan(s, hn::BitCast(s, first), hn::BitCast(s, second));
  if constexpr (sizeof...(more) == 0)
    return hn::BitCast(d, bits);
  else
    return greatest_nan(d, hn::BitCast(d, bits), more...);
}

// Makes each NaN of an arithmetic result the greatest of its operands', quieted.
template <class D, class V, class... Operands>
HWY_INLINE V settle(D d, V result, Operands... operands) {
  if (HWY_LIKELY(hn::AllFalse(d, hn::IsNaN(result)))) return result;
  const hn::RebindToSigned<D> s;
  const auto nan = EncodingOf<hn::TFromD<D>>::quieted(s, hn::BitCast(s, greatest_nan(d, operands...)));
  return hn::IfThenElse(hn::IsNaN(result), hn::BitCast(d, nan), result);
}

// A format's combine() is right only where no NaN is involved. `Bits` is void if it has none.
template <class T, class EncodingOfT = void>
struct Plain {
  using Stored = T;
  using Bits = EncodingOfT;
  using Tag = hn::ScalableTag<T>;
  template <class Op, class D, class V>
  static HWY_INLINE V combine(D d, V a, V b) {
    return Op::apply(d, a, b);
  }
};

template <class T>
using Real = Plain<T, EncodingOf<T>>;

// Combines 16-bit lanes through float32, half a vector at a time.
template <class Format, class Op, class D, class V>
HWY_INLINE V through_float(D d, V a, V b) {
  const auto half = [](auto tag, auto x, auto y) HWY_ATTR {
    const hn::Rebind<float, decltype(tag)> wide;
    return Format::narrow(wide, Op::apply(wide, Format::widen(wide, x), Format::widen(wide, y)));
  };
  if constexpr (hn::MaxLanes(D()) <= hn::MaxLanes(hn::ScalableTag<float>())) {
    return half(d, a, b);
  } else {
#if HWY_TARGET != HWY_SCALAR
    const hn::Half<D> h;
    return hn::Combine(d, half(h, hn::UpperHalf(h, a), hn::UpperHalf(h, b)),
                       half(h, hn::LowerHalf(h, a), hn::LowerHalf(h, b)));
#endif
  }
}

// The low 16 bits of each lane, of which the high 16 are zero.
template <class D, class V>
HWY_INLINE auto pack(D /*d*/, V bits) {
  return hn::DemoteTo(hn::Rebind<uint16_t, D>(), hn::BitCast(hn::Rebind<int32_t, D>(), bits));
}

// bfloat16: the high half of a float32.
struct Bfloat16 {
  using Stored = uint16_t;
  using Bits = Encoding<int16_t, 7>;
  using Tag = hn::ScalableTag<Stored>;

  template <class D, class V>
  static HWY_INLINE auto widen(D d, V bits) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
  }
  // A NaN has come from this format, so its low half is zero and rounding leaves it alone.
  template <class D, class V>
  static HWY_INLINE auto narrow(D d, V v) {
    const hn::RebindToUnsigned<D> u;
    const auto bits = hn::BitCast(u, v), odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(u, 1));
    return pack(d, hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(u, 0x7fff)), odd)));
  }
  // Even and odd lanes are widened where they stand, which needs no shuffle.
  template <class Op, class D, class V>
  static HWY_INLINE V combine(D d, V a, V b) {
    if constexpr (hn::MaxLanes(D()) == 1) {
      return through_float<Bfloat16, Op>(d, a, b);
    } else {
      const hn::Repartition<uint32_t, D> u;
      const hn::Repartition<float, D> f;
      const auto x = hn::BitCast(u, a), y = hn::BitCast(u, b), high = hn::Set(u, 0xffff0000);
      const auto even = Op::apply(f, hn::BitCast(f, hn::ShiftLeft<16>(x)), hn::BitCast(f, hn::ShiftLeft<16>(y)));
      const auto odd = Op::apply(f, hn::BitCast(f, hn::And(x, high)), hn::BitCast(f, hn::And(y, high)));
      // Rounding then takes half the instructions, on the results' kept and dropped halves.
      const auto halves = [&](auto bits) HWY_ATTR { return hn::BitCast(d, bits); };
      const auto kept = hn::OddEven(halves(odd), halves(hn::ShiftRight<16>(hn::BitCast(u, even))));
      const auto dropped = hn::OddEven(halves(hn::ShiftLeft<16>(hn::BitCast(u, odd))), halves(even));
      const auto magnitude = hn::And(kept, hn::Set(d, 0x7fff));
      const auto carry = hn::ShiftRight<15>(hn::AverageRound(dropped, hn::Or(magnitude, hn::Set(d, 0x7ffe))));
      return hn::Add(kept, carry);
    }
  }
};

// IEEE binary16.
struct Half {
  using Stored = uint16_t;
  using Bits = Encoding<int16_t, 10>;
  static constexpr bool kNative = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX3_DL ||
                                  (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64);
  // Where half a vector can be loaded and streamed by itself, that spares the shuffles.
  using Tag = hn::ScalableTag<Stored, (HWY_MAX_BYTES > 16 ? -1 : 0)>;

  template <class D, class V>
  static HWY_INLINE auto widen(D d, V bits) {
    if constexpr (kNative) {
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
    } else {
      const hn::RebindToUnsigned<D> u;
      const auto all = hn::PromoteTo(u, bits), magnitude = hn::And(all, hn::Set(u, 0x7fff));
      // Scaling moves the exponent's bias, and normalises a subnormal on the way.
      const auto scaled = hn::Mul(hn::BitCast(d, hn::ShiftLeft<13>(magnitude)), hn::Set(d, 0x1p112F));
      const auto special =
          hn::IfThenElseZero(hn::Ge(scaled, hn::Set(d, 65536.0F)), hn::BitCast(d, hn::Set(u, 0x7f800000)));
      return hn::Or(hn::Or(scaled, special), hn::BitCast(d, hn::ShiftLeft<16>(hn::Xor(all, magnitude))));
    }
  }
  template <class D, class V>
  static HWY_INLINE auto narrow(D d, V v) {
    if constexpr (kNative) {
      return hn::BitCast(hn::Rebind<uint16_t, D>(), hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), v));
    } else {
      const hn::RebindToUnsigned<D> u;
      const auto magnitude = hn::Abs(v);
      const auto bits = hn::BitCast(u, magnitude), odd = hn::And(hn::ShiftRight<13>(bits), hn::Set(u, 1));
      const auto normal = hn::ShiftRight<13>(hn::Add(hn::Sub(bits, hn::Set(u, (112U << 23) - 0xfff)), odd));
      // Beside 0.5, a float32 has the spacing of a subnormal binary16, so the addition does the rounding.
      const auto subnormal = hn::And(hn::BitCast(u, hn::Add(magnitude, hn::Set(d, 0.5F))), hn::Set(u, 0xffff));
      const auto below = [&](float limit) HWY_ATTR { return hn::RebindMask(u, hn::Lt(magnitude, hn::Set(d, limit))); };
      const auto nan = hn::Or(hn::And(hn::ShiftRight<13>(bits), hn::Set(u, 0x3ff)), hn::Set(u, 0x7e00));
      const auto special = hn::IfThenElse(hn::RebindMask(u, hn::Eq(v, v)), hn::Set(u, 0x7c00), nan);
      const auto result = hn::IfThenElse(below(0x1p-14F), subnormal, hn::IfThenElse(below(65520.0F), normal, special));
      return pack(d, hn::Or(result, hn::ShiftRight<16>(hn::Xor(hn::BitCast(u, v), bits))));
    }
  }
  template <class Op, class D, class V>
  static HWY_INLINE V combine(D d, V a, V b) {
    return through_float<Half, Op>(d, a, b);
  }
};

}  // namespace tutti::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
