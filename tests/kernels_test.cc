// The reduction kernels against the reference, bit for bit, on every vector target that this CPU has.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <random>

#include "lib/reduce/reducer.h"
#include "tests/support/elements.h"

using namespace support;
using namespace tutti::core;

namespace {

template <class Body>
void on_every_target(Body body) {
  for (size_t index = 0; choose_vector_target(index); ++index) {
    SCOPED_TRACE(vector_target());
    body();
  }
  choose_vector_target(0);
}

uint64_t any_element(std::mt19937_64& random, tutti_dtype dtype) {
  if (dtype == TUTTI_BOOL) return random() % 2;
  if (random() % 4) return random() >> (64 - 8 * width_of(dtype));
  // Few payloads, so that equal ones meet: of either sign, and quiet or signalling.
  if (is_float(dtype) && random() % 8 == 0)
    return from_double(random() % 2 ? INFINITY : -INFINITY, dtype) | (1 + random() % 3) |
           (random() % 2 ? from_double(NAN, dtype) : 0);
  constexpr std::array<double, 9> kSpecial{0.0, -0.0, INFINITY, -INFINITY, NAN, 1, 65504, 6e-8, 1e-40};
  return is_float(dtype) ? from_double(kSpecial.at(random() % kSpecial.size()), dtype) : random() % 2;
}

// Reduces through the same choice of kernel as the engine makes.
void expect_reference(tutti_dtype dtype, tutti_op op, const std::vector<std::vector<uint64_t>>& inputs, size_t shift,
                      Hints hints) {
  const size_t width = width_of(dtype), count = inputs[0].size();
  const Reducer reducer(dtype, op, width, width == 2 && is_float(dtype) && op != TUTTI_MIN && op != TUTTI_MAX);
  const Recipe recipe{std::vector<bool>(inputs.size()), false, op == TUTTI_AVG ? static_cast<int>(inputs.size()) : 1};
  std::vector<std::vector<std::byte>> buffers(inputs.size() + 2, std::vector<std::byte>((count + shift + 1) * width));
  std::vector<const std::byte*> operands;
  for (size_t operand = 0; operand < inputs.size(); ++operand) {
    for (size_t i = 0; i < count; ++i) store(buffers[operand].data(), shift + i, dtype, inputs[operand][i]);
    operands.push_back(buffers[operand].data() + shift * width);
  }
  std::byte *out = buffers.back().data() + shift * width, *also = shift % 2 ? buffers[inputs.size()].data() : nullptr;
  if (const Binary kernel = reducer.single_kernel(recipe))
    kernel(out, also, operands[0], operands[1], count, hints);
  else
    reducer(recipe, operands.data(), out, also, count, hints);
  std::vector<uint64_t> column(inputs.size());
  for (size_t i = 0; i <= count; ++i) {
    for (size_t operand = 0; i < count && operand < inputs.size(); ++operand) column[operand] = inputs[operand][i];
    const uint64_t expected = i < count ? reduce(column, dtype, op) : 0;
    if (load(out, i, dtype) != expected || (also && load(also, i, dtype) != expected))
      FAIL() << tutti_dtype_name(dtype) << " " << tutti_op_name(op) << " of " << std::hex << column[0] << ", "
             << column[1] << " (" << inputs.size() << " operands) at " << i << " is " << load(out, i, dtype)
             << " and not " << expected;
  }
}

TEST(Kernels, EveryTypeAndOpAtEveryPosition) {
  on_every_target([] {
    std::mt19937_64 random(1);
    std::vector<size_t> counts{0, 7, 65, 1100};
    counts.resize(44, 1);  // the end of a buffer has code of its own
    for (tutti_dtype dtype = 0; dtype <= TUTTI_BOOL; ++dtype) {
      for (tutti_op op = 0; op <= TUTTI_MAXLOC; ++op) {
        if (!has_meaning(dtype, op)) {
          EXPECT_THROW(Reducer(dtype, op, width_of(dtype), false), std::runtime_error);
          continue;
        }
        for (const size_t count : counts) {
          for (const size_t operands : {2, 3, 7}) {
            std::vector inputs(operands, std::vector<uint64_t>(count));
            for (auto& input : inputs) std::ranges::generate(input, [&] { return any_element(random, dtype); });
            expect_reference(dtype, op, inputs, random() % 16, random() % 2 ? random() % 16 : 0);
          }
        }
      }
    }
  });
}

// Inputs are by operand and then by position. The result overwrites the first operand.
void expect_elements(const Reducer& reducer, const Recipe& recipe, tutti_dtype dtype,
                     const std::vector<std::vector<Element>>& inputs, const std::vector<Element>& expected) {
  const auto stored = [&](const std::vector<Element>& elements) {
    std::vector<std::byte> bytes((elements.size() + 1) * width_of(dtype));
    for (size_t i = 0; i < elements.size(); ++i) store(bytes.data(), i, dtype, elements[i]);
    return bytes;
  };
  std::vector<std::vector<std::byte>> buffers(inputs.size());
  std::vector<const std::byte*> operands(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) operands[i] = (buffers[i] = stored(inputs[i])).data();
  std::vector<std::byte> also(buffers[0].size());
  if (const Binary kernel = reducer.single_kernel(recipe))
    kernel(buffers[0].data(), also.data(), operands[0], operands[1], expected.size(), 0);
  else
    reducer(recipe, operands.data(), buffers[0].data(), also.data(), expected.size(), 0);
  EXPECT_TRUE(buffers[0] == stored(expected) && also == buffers[0])
      << tutti_dtype_name(dtype) << ", " << inputs.size() << " operands of " << expected.size();
}

TEST(Kernels, ComplexNumbersAndIndexedValues) {
  constexpr std::array kParts{TUTTI_FLOAT32, TUTTI_FLOAT64, TUTTI_INT32, TUTTI_INT64, TUTTI_FLOAT32, TUTTI_FLOAT64};
  on_every_target([&] {
    std::mt19937_64 random(2);
    for (tutti_dtype dtype = TUTTI_COMPLEX64; dtype <= TUTTI_FLOAT64_INDEX; ++dtype) {
      const tutti_dtype part = kParts.at(dtype - TUTTI_COMPLEX64);
      for (tutti_op op = 0; op <= TUTTI_MAXLOC; ++op) {
        SCOPED_TRACE(tutti_op_name(op));
        if (!has_meaning(dtype, op)) {
          EXPECT_THROW(Reducer(dtype, op, width_of(dtype), false), std::runtime_error);
          continue;
        }
        for (const int operands : {2, 7}) {
          std::vector<std::vector<Element>> inputs(operands);
          std::vector<Element> expected(1103), column(operands);
          for (Element& result : expected) {
            for (int i = 0; i < operands; ++i) {
              const uint64_t second = any_element(random, dtype <= TUTTI_COMPLEX128 ? part : TUTTI_INT32);
              inputs[i].push_back(column[i] = {any_element(random, part), second});
              if (dtype > TUTTI_COMPLEX128) inputs[i].back().second |= random() << 32;  // padding, if there is any
            }
            result = reduce(column, dtype, op);
          }
          expect_elements(Reducer(dtype, op, width_of(dtype), false),
                          {std::vector<bool>(operands), false, op == TUTTI_AVG ? operands : 1}, dtype, inputs,
                          expected);
        }
      }
    }
  });
}

// The second and third factors are just above a tie of float16 and of bfloat16, and on it once they are float32.
TEST(Kernels, AScaledSumRoundsItsFactorAndEachProductToTheType) {
  on_every_target([] {
    std::mt19937_64 random(3);
    for (const double factor : {-0.1, 1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-8 + 0x1p-40, 1e-30, 1e300}) {
      const tutti_op op = add_user_op({.factor = factor});
      for (const tutti_dtype dtype : {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT32, TUTTI_FLOAT64}) {
        for (const int operands : {1, 2, 3}) {
          std::vector<std::vector<Element>> inputs(operands);
          std::vector<Element> expected(531), column(operands);
          for (Element& result : expected) {
            for (int i = 0; i < operands; ++i) inputs[i].push_back(column[i] = {any_element(random, dtype)});
            column[operands / 2] = reduce({column[operands / 2], {from_double(factor, dtype)}}, dtype, TUTTI_PROD);
            result = reduce(column, dtype, TUTTI_SUM);
          }
          expect_elements(Reducer(dtype, op, width_of(dtype), width_of(dtype) == 2),
                          {std::vector<bool>(operands), false, 1, operands / 2}, dtype, inputs, expected);
        }
      }
      remove_user_op(op);
    }
  });
}

TEST(Kernels, AUserOpTakesElementsOfAnySizeInOrder) {
  const tutti_op op = make_op(kOrdered, 0);
  for (const int size : {1, 5, 64, 1000, 1024, 1025, 4096, 100000}) {
    for (const int operands : {2, 3, 16, 33}) {
      const tutti_dtype dtype = TUTTI_OPAQUE(size);
      std::vector<std::vector<Element>> inputs(operands);
      std::vector<Element> expected(2 + 3000 / size), column(operands);
      for (size_t at = 0; at < expected.size(); ++at) {
        for (int i = 0; i < operands; ++i) inputs[i].push_back(column[i] = sample(100 * at + i, i, dtype, kOrdered));
        expected[at] = reduce(column, dtype, kOrdered);
      }
      expect_elements(Reducer(dtype, op, size, false), {std::vector<bool>(operands)}, dtype, inputs, expected);
    }
  }
  tutti_op_destroy(op);
}

TEST(Kernels, EverySixteenBitValueRoundsToNearestEven) {
  on_every_target([] {
    std::vector inputs(2, std::vector<uint64_t>(1 << 16));
    for (size_t i = 0; i < inputs[0].size(); ++i) inputs[0][i] = i, inputs[1][i] = (i + scramble(i) % 3000) % 65536;
    for (const tutti_dtype dtype : {TUTTI_FLOAT16, TUTTI_BFLOAT16})
      for (const tutti_op op : {TUTTI_SUM, TUTTI_PROD, TUTTI_MIN, TUTTI_MAX, TUTTI_AVG})
        expect_reference(dtype, op, inputs, 0, 0);
  });
}

TEST(Kernels, AMissingValueOfRStaysMissingAndZerosTie) {
  constexpr uint64_t kMissing = 0x7ff00000000007a2, kQuiet = uint64_t{1} << 51, kMinusZero = uint64_t{1} << 63;
  const auto combine = [](tutti_dtype dtype, tutti_op op, std::array<uint64_t, 2> a, std::array<uint64_t, 2> b) {
    const auto bytes = [](auto& pair) { return reinterpret_cast<std::byte*>(pair.data()); };
    find_kernels(dtype, op).binary(bytes(a), nullptr, bytes(a), bytes(b), 16 / width_of(dtype), 0);
    return a;
  };
  on_every_target([&] {
    for (const tutti_op op : {TUTTI_SUM, TUTTI_PROD, TUTTI_MIN, TUTTI_MAX}) {
      for (const double value : std::array<double, 3>{1, -INFINITY, -NAN}) {
        const uint64_t other = std::bit_cast<uint64_t>(value), kept = op <= TUTTI_PROD ? kMissing | kQuiet : kMissing;
        EXPECT_EQ(combine(TUTTI_FLOAT64, op, {kMissing, other}, {other, kMissing}), (std::array{kept, kept}));
      }
    }
    EXPECT_EQ(combine(TUTTI_FLOAT64_INDEX, TUTTI_MINLOC, {kMinusZero, 5}, {0, 3})[1], 3);
    EXPECT_EQ(combine(TUTTI_FLOAT64_INDEX, TUTTI_MAXLOC, {kMinusZero, 3}, {0, 5})[1], 3);
  });
}

TEST(Kernels, CopiesAnyRangeWithAnyHints) {
  on_every_target([] {
    std::vector<std::byte> from(700);
    for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>(scramble(i) | 1);
    for (size_t start = 0; start < 70; start += 3) {
      std::vector<std::byte> to(from.size()), expected = to;
      std::copy_n(from.data(), start * 9, expected.data() + start);
      copy_with_hints(to.data() + start, from.data(), start * 9, start % 16);
      ASSERT_EQ(to, expected);
    }
  });
}

TEST(Kernels, TheCallersRoundingModeIsSetAsideAndKept) {
  const std::array<float, 2> in{1, 1e-9F};
  float sum = 0;
  std::fesetround(FE_UPWARD);
  {
    const FloatMode::Scope standard({});
    const auto* bytes = reinterpret_cast<const std::byte*>(in.data());
    find_kernels(TUTTI_FLOAT32, TUTTI_SUM)
        .binary(reinterpret_cast<std::byte*>(&sum), nullptr, bytes, bytes + 4, 1, false);
  }
  const volatile float small = in[1], outside = in[0] + small;
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(sum, 1);
  EXPECT_GT(outside, 1);
}

}  // namespace
