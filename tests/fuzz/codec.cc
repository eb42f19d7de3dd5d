// Compressed blocks: any block comes back as it was, and no change to its stored form leads the decoder astray.
#include "lib/transport/tcp/codec.h"

#include <fuzzer/FuzzedDataProvider.h>

#include <algorithm>

#include "tests/fuzz/fuzz.h"

using namespace tutti::core;

void fuzz::run(std::string_view bytes) {
  static Codec codec;
  FuzzedDataProvider input(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  std::vector<std::byte> block(input.ConsumeIntegralInRange(1, 8192)), copy(block.size());
  codec.reserve(block.size());
  const std::vector pattern = input.ConsumeBytes<std::byte>(input.ConsumeIntegral<uint8_t>());
  for (size_t at = 0, gap = input.ConsumeIntegral<uint8_t>(); at < block.size() && !pattern.empty(); at += 1 + gap / 2)
    block[at] = pattern[at * at / 7 % pattern.size()];

  const std::span result = codec.compress(block, input.ConsumeBool() ? Effort::zeros : Effort::entropy, SIZE_MAX);
  std::vector<std::byte> stored(result.begin(), result.end());
  require(codec.expand(stored, copy) && copy == block);

  while (input.remaining_bytes() != 0)
    stored[input.ConsumeIntegralInRange<size_t>(0, stored.size() - 1)] = std::byte{input.ConsumeIntegral<uint8_t>()};
  const std::span hostile = std::as_bytes(std::span(bytes));
  for (const size_t cut : {size_t{0}, bytes.size() % stored.size()})
    std::ignore = codec.expand(std::vector(stored.begin(), stored.end() - static_cast<ptrdiff_t>(cut)), copy);
  std::ignore = codec.expand(hostile, copy);
}
