#include "lib/transport/tcp/codec.h"

#define ZSTD_STATIC_LINKING_ONLY  // for the number of one parameter
#include <zstd.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <cstring>
#include <utility>

namespace tutti::core {
namespace {

constexpr size_t kLine = 64, kPlanes = 4, kPart = kLine / kPlanes;
using Line = std::array<uint32_t, kPart>;
using Part = std::array<uint8_t, kPart>;

// The loops over a line have fixed bounds and local arrays, which makes compilers use vectors.
bool split_line(const std::byte* from, std::byte* planes, size_t plane_stride) {
  Line line;
  std::memcpy(line.data(), from, kLine);
  uint32_t any = 0;
  for (const uint32_t word : line) any |= word;
  if (any == 0) return false;
  for (size_t plane = 0; plane < kPlanes; ++plane) {
    Part part;
    for (size_t at = 0; at < kPart; ++at) part[at] = line[at] >> 8 * plane;
    std::memcpy(planes + plane * plane_stride, part.data(), kPart);
  }
  return true;
}

void join_line(const std::array<const std::byte*, kPlanes>& planes, size_t offset, std::byte* to) {
  std::array<Part, kPlanes> parts;
  for (size_t plane = 0; plane < kPlanes; ++plane) std::memcpy(parts[plane].data(), planes[plane] + offset, kPart);
  Line line;
  for (size_t at = 0; at < kPart; ++at)
    line[at] = parts[0][at] | parts[1][at] << 8 | parts[2][at] << 16 | uint32_t{parts[3][at]} << 24;
  std::memcpy(to, line.data(), kLine);
}

// 256 random bytes have 162 different values, give or take 5.
bool looks_random(std::span<const std::byte> plane) {
  constexpr size_t kSamples = 256, kMostValues = 135;
  std::bitset<256> seen;
  for (size_t sample = 0; sample < kSamples; ++sample)
    seen[static_cast<uint8_t>(plane[sample * plane.size() / kSamples])] = true;
  return seen.count() > kMostValues;
}

size_t map_size(size_t lines) { return (lines + 7) / 8; }
bool is_set(const std::byte* map, size_t line) { return static_cast<uint8_t>(map[line / 8]) >> line % 8 & 1; }

}  // namespace

Codec::Codec() : encoder_(nullptr, ZSTD_freeCCtx), decoder_(nullptr, ZSTD_freeDCtx) {}

void Codec::reserve(size_t bytes) {
  if (!encoder_) encoder_.reset(ZSTD_createCCtx());
  if (!decoder_) decoder_.reset(ZSTD_createDCtx());
  if (!encoder_ || !decoder_) throw std::bad_alloc();
  if (planes_.size() >= bytes) return;
  // The lowest level skips the search, and would skip the Huffman codes too.
  ZSTD_CCtx_setParameter(encoder_.get(), ZSTD_c_compressionLevel, ZSTD_minCLevel());
  ZSTD_CCtx_setParameter(encoder_.get(), ZSTD_c_literalCompressionMode, 1);
  stored_.resize(bytes + map_size(bytes / kLine) + kPlanes * sizeof(uint32_t));
  planes_.resize(bytes);
}

std::span<const std::byte> Codec::compress(std::span<const std::byte> block, Effort effort, size_t most) {
  const size_t lines = block.size() / kLine, stride = lines * kPart;
  std::byte* out = std::fill_n(stored_.data(), map_size(lines), std::byte{});
  size_t length = 0;  // of each plane
  for (size_t line = 0; line < lines; ++line) {
    if (!split_line(&block[line * kLine], &planes_[length], stride)) continue;
    stored_[line / 8] |= std::byte{1} << line % 8;
    length += kPart;
  }
  if (effort != Effort::entropy && kPlanes * length > most) return {};
  out = std::ranges::copy(block.subspan(lines * kLine), out).out;
  for (size_t index = 0; index < kPlanes; ++index) {
    const std::span plane(planes_.data() + index * stride, length);
    std::byte* const place = out + sizeof(uint32_t);
    size_t bytes = length;
    if (effort == Effort::entropy && length > 0 && !looks_random(plane))
      bytes = ZSTD_compress2(encoder_.get(), place, length - 1, plane.data(), length);
    if (ZSTD_isError(bytes) || bytes == length) bytes = std::copy_n(plane.data(), plane.size(), place) - place;
    const auto size = static_cast<uint32_t>(bytes);
    std::memcpy(out, &size, sizeof size);
    out = place + bytes;
  }
  const std::span stored(stored_.data(), out);
  return stored.size() <= most ? stored : std::span<std::byte>();
}

bool Codec::expand(std::span<const std::byte> stored, std::span<std::byte> block) {
  const size_t lines = block.size() / kLine, tail = block.size() % kLine;
  if (stored.size() < map_size(lines) + tail) return false;
  const std::byte* const map = stored.data();
  std::ranges::copy(stored.subspan(map_size(lines), tail), block.last(tail).begin());
  stored = stored.subspan(map_size(lines) + tail);
  size_t length = 0;
  for (size_t line = 0; line < lines; ++line) length += kPart * is_set(map, line);

  std::array<const std::byte*, kPlanes> planes{};
  for (size_t index = 0; index < kPlanes; ++index) {
    uint32_t size = 0;
    if (stored.size() < sizeof size) return false;
    std::memcpy(&size, stored.data(), sizeof size);
    stored = stored.subspan(sizeof size);
    if (size > std::min(stored.size(), length)) return false;
    std::byte* const place = planes_.data() + index * length;
    if (size < length && ZSTD_decompressDCtx(decoder_.get(), place, length, stored.data(), size) != length)
      return false;
    planes.at(index) = size < length ? place : stored.data();
    stored = stored.subspan(size);
  }
  for (size_t line = 0, offset = 0; line < lines; ++line) {
    if (is_set(map, line))
      join_line(planes, std::exchange(offset, offset + kPart), &block[line * kLine]);
    else
      std::memset(&block[line * kLine], 0, kLine);
  }
  return stored.empty();
}

}  // namespace tutti::core
