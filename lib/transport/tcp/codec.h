// Lossless compression of one block of numbers.
//
//   a bit for each line of 64 bytes, set unless it is all zeros; the bytes after the last line; four planes
//
// Plane n has bytes n, n + 4, ... of the other lines, which puts the exponents of floats of 16, 32 or 64 bits together.
// Each is its stored size, and then its bytes: as they are, or if that size is less, a frame of libzstd that holds only
// Huffman codes. Searching for matches would take several times as long, and finds nothing in gradients.
#pragma once

#include <memory>
#include <span>
#include <vector>

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace tutti::core {

enum class Effort { none, zeros, entropy };

// Holds only scratch memory, so links can share one.
class Codec {
 public:
  Codec();

  // Takes memory for blocks up to this size. It alone throws.
  void reserve(size_t bytes);
  // Empty unless the result is at most `most` bytes. It lasts until the next call.
  std::span<const std::byte> compress(std::span<const std::byte> block, Effort effort, size_t most);
  // False unless `stored` is a block of exactly this size. It keeps within both, whatever they hold.
  [[nodiscard]] bool expand(std::span<const std::byte> stored, std::span<std::byte> block);

 private:
  std::unique_ptr<ZSTD_CCtx_s, size_t (*)(ZSTD_CCtx_s*)> encoder_;
  std::unique_ptr<ZSTD_DCtx_s, size_t (*)(ZSTD_DCtx_s*)> decoder_;
  std::vector<std::byte> planes_, stored_;
};

}  // namespace tutti::core
