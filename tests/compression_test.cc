// Blocks shrink as far as their numbers allow, and come back bit for bit.
#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "lib/transport/tcp/codec.h"

using namespace tutti::core;

namespace {

// What is left of a block of words, as a share of its size. The block ends in the middle of a word.
template <class Word>
double size_left(Effort effort, Word word_at) {
  std::vector<uint32_t> words(40000);
  for (size_t at = 0; at < words.size(); ++at) words[at] = word_at(at);
  const std::span block = std::as_bytes(std::span(words)).first(4 * words.size() - 5);
  Codec codec;
  codec.reserve(block.size());
  const std::span result = codec.compress(block, effort, block.size());
  if (result.empty()) return 1;
  const std::vector stored(result.begin(), result.end());
  std::vector copy(block.size(), std::byte{1});
  EXPECT_TRUE(codec.expand(stored, copy) && std::ranges::equal(copy, block));
  EXPECT_FALSE(codec.expand(std::span(stored).first(stored.size() - 1), copy));
  return static_cast<double>(stored.size()) / static_cast<double>(block.size());
}

TEST(Codec, ShrinksGradientsAndLeavesNoiseAlone) {
  std::mt19937 dice;
  std::normal_distribution<float> normal(0, 0.01F);
  const auto float32 = [&](size_t /*at*/) { return std::bit_cast<uint32_t>(normal(dice)); };
  const auto bfloat16 = [&](size_t at) { return float32(at) >> 16 | (float32(at) & 0xffff0000); };
  const auto one_row_in_ten = [&](size_t at) { return at / 200 % 10 ? 0 : float32(at); };
  EXPECT_LT(size_left(Effort::entropy, float32), 0.85);
  EXPECT_LT(size_left(Effort::entropy, bfloat16), 0.69);
  EXPECT_LT(size_left(Effort::entropy, one_row_in_ten), 0.1);
  EXPECT_LT(size_left(Effort::zeros, one_row_in_ten), 0.12);
  EXPECT_LT(size_left(Effort::entropy, [](size_t /*at*/) { return 0; }), 0.003);
  EXPECT_EQ(size_left(Effort::zeros, float32), 1);
  EXPECT_EQ(size_left(Effort::entropy, [&](size_t /*at*/) { return dice(); }), 1);
}

}  // namespace
