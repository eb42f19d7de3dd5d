// Chooses the blocks that a rank's TCP links compress: those that shrink, while the network delivers this rank's data
// more slowly than the codec takes it. The choice is the sender's alone.
#pragma once

#include <array>
#include <optional>

#include "lib/base/clock.h"
#include "lib/base/descriptor.h"
#include "lib/transport/tcp/codec.h"

namespace tutti::core {

class Compressor {
 public:
  // What one link has seen.
  struct Estimate {
    std::array<double, 5> rates{1e12, 1e12, 1e12, 1e12, 1e12};  // the latest, in bytes per second
    int64_t until_sample = 128 << 10;                           // bytes
    int64_t period = -1;                                        // in which it was last counted as sending
    Effort effort = Effort::none;
    unsigned pause = 0, skipped = 0;  // blocks, since one has failed to shrink
  };

  // `setting` is true to try every block on any link, and false for none.
  explicit Compressor(std::optional<bool> setting) : setting_(setting) {}

  // What to send in place of the block, or nothing. It lasts until the next call.
  std::span<const std::byte> compress(std::span<const std::byte> block, Estimate& link,
                                      std::span<const Descriptor> sockets) noexcept {
    return block.size() < kLeastBlock || setting_ == false ? std::span<std::byte>() : attempt(block, link, sockets);
  }
  Codec& codec() { return codec_; }

 private:
  static constexpr size_t kLeastBlock = 4 << 10;  // below the blocks of a slow network

  std::span<const std::byte> attempt(std::span<const std::byte> block, Estimate& link,
                                     std::span<const Descriptor> sockets) noexcept;
  void sample(Estimate& link, std::span<const Descriptor> sockets);
  unsigned count_senders(Estimate& link);

  const std::optional<bool> setting_;
  Codec codec_;
  int64_t period_ = 0;
  unsigned senders_ = 0, earlier_senders_ = 0;
};

}  // namespace tutti::core
