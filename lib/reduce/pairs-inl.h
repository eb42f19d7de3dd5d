// The kernels for elements of two lanes: the product of complex numbers, and minloc and maxloc. kernels.cc includes
// this once for each vector target.
#if defined(TUTTI_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_PAIRS_INL_H
#undef TUTTI_PAIRS_INL_H
#else
#define TUTTI_PAIRS_INL_H
#endif

#include <array>

#include "lib/reduce/formats-inl.h"
#include "lib/reduce/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::core::HWY_NAMESPACE {

// An op gives the two lanes of its result from those of its operands, (a, b) and (c, d).

// (ac - bd) + (ad + bc)i, with each product rounded.
template <class T>
struct ComplexProduct {
  using Lane = T;
  template <class Tag, class V>
  static HWY_INLINE void apply(Tag tag, V a, V b, V c, V d, V& real, V& imaginary) {
    real = hn::Sub(hn::Mul(a, c), hn::Mul(b, d));
    imaginary = hn::Add(hn::Mul(a, d), hn::Mul(b, c));
    if (HWY_LIKELY(hn::AllFalse(tag, hn::Or(hn::IsNaN(real), hn::IsNaN(imaginary))))) return;
    std::array<std::array<T, hn::MaxLanes(Tag())>, 6> lanes{};
    auto& [as, bs, cs, ds, reals, imaginaries] = lanes;
    hn::StoreU(a, tag, as.data()), hn::StoreU(b, tag, bs.data());
    hn::StoreU(c, tag, cs.data()), hn::StoreU(d, tag, ds.data());
    hn::StoreU(real, tag, reals.data()), hn::StoreU(imaginary, tag, imaginaries.data());
    for (size_t i = 0; i < hn::Lanes(tag); ++i)
      recover_infinities(as[i], bs[i], cs[i], ds[i], reals[i], imaginaries[i]);
    real = settle(tag, hn::LoadU(tag, reals.data()), a, b, c, d);
    imaginary = settle(tag, hn::LoadU(tag, imaginaries.data()), a, b, c, d);
  }
};

// Works on the values' bits. In a lane of 64 bits, the index is the low half and the rest is padding, which is cleared.
template <class T, bool kLeast>
struct Locate {
  using Lane = hwy::MakeSigned<T>;
  static constexpr int kBits = 8 * sizeof(T);

  template <class V>
  static HWY_INLINE auto beats(V ours, V theirs) {
    return kLeast ? hn::Lt(ours, theirs) : hn::Lt(theirs, ours);
  }

  template <class Tag, class V>
  static HWY_INLINE void apply(Tag tag, V a, V b, V c, V d, V& value, V& index) {
    const hn::Rebind<T, Tag> values;
    const auto x = hn::BitCast(values, a), y = hn::BitCast(values, c);
    const V mine = hn::ShiftLeft<kBits - 32>(b), theirs = hn::ShiftLeft<kBits - 32>(d);
    const auto better = hn::RebindMask(tag, beats(x, y)), same = hn::Eq(a, c), earlier = hn::Lt(mine, theirs);
    auto first = hn::Or(better, hn::And(same, earlier));
    if constexpr (hwy::IsFloat<T>()) {
      const auto decided = hn::Or(hn::Or(better, same), hn::RebindMask(tag, beats(y, x)));
      // A NaN beats a number. Two NaNs tie, as do two zeros; with one index too, the operands' order must not choose.
      if (HWY_UNLIKELY(!hn::AllTrue(tag, decided))) {
        const auto our_nan = hn::RebindMask(tag, hn::IsNaN(x)), their_nan = hn::RebindMask(tag, hn::IsNaN(y));
        const auto wins_tie = hn::Or(earlier, hn::And(hn::Eq(mine, theirs), beats(a, c)));
        const auto wins = hn::Or(hn::AndNot(their_nan, our_nan), hn::AndNot(hn::Xor(our_nan, their_nan), wins_tie));
        first = hn::Or(first, hn::AndNot(decided, wins));
      }
    }
    value = hn::IfThenElse(first, a, c);
    index = hn::And(hn::IfThenElse(first, b, d), hn::Set(tag, static_cast<Lane>(UINT32_MAX)));
  }
};

template <class Op>
void pairs(std::byte* out, std::byte* also, const std::byte* a_bytes, const std::byte* b_bytes, size_t count,
           Hints /*hints*/) {
  using T = typename Op::Lane;
  const auto *a = reinterpret_cast<const T*>(a_bytes), *b = reinterpret_cast<const T*>(b_bytes);
  const auto put = [&](auto tag, auto result, size_t at) HWY_ATTR {
    hn::StoreU(result, tag, reinterpret_cast<T*>(out) + at);
    if (also) hn::StoreU(result, tag, reinterpret_cast<T*>(also) + at);
  };
  size_t i = 0;
#if HWY_TARGET == HWY_SCALAR
  for (const hn::CappedTag<T, 1> one; i < 2 * count; i += 2) {
    const auto lane = [&](const T* from) HWY_ATTR { return hn::LoadU(one, from + i); };
    auto first = hn::Zero(one), second = first;
    Op::apply(one, lane(a), lane(a + 1), lane(b), lane(b + 1), first, second);
    put(one, first, i), put(one, second, i + 1);
  }
#else
  // Two vectors of pairs become one of first lanes and one of second lanes, by shuffles within each pair.
  const auto firsts = [&](auto x, auto y) HWY_ATTR { return hn::OddEven(hn::DupEven(y), x); };
  const auto seconds = [&](auto x, auto y) HWY_ATTR { return hn::OddEven(y, hn::DupOdd(x)); };
  const auto step = [&](auto d, size_t one, size_t other) HWY_ATTR {
    const auto a0 = hn::LoadU(d, a + one), a1 = hn::LoadU(d, a + other);
    const auto b0 = hn::LoadU(d, b + one), b1 = hn::LoadU(d, b + other);
    auto first = hn::Zero(d), second = first;
    Op::apply(d, firsts(a0, a1), seconds(a0, a1), firsts(b0, b1), seconds(b0, b1), first, second);
    put(d, firsts(first, second), one), put(d, seconds(first, second), other);
  };
  const hn::ScalableTag<T> d;
  for (const size_t lanes = hn::Lanes(d); i + 2 * lanes <= 2 * count; i += 2 * lanes) step(d, i, i + lanes);
  // Not lane by lane: for aarch64, g++ 12 miscompiles the masks of a vector with one 64-bit lane.
  for (; i < 2 * count; i += 2) step(hn::CappedTag<T, 2>(), i, i);
#endif
}

}  // namespace tutti::core::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
