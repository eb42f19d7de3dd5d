// Copies blocks into the shared slots of a peer that only reads them.
//
// Between cores that share a cache, ordinary stores are the faster. Between those that do not, each line has to be won
// back from the reader first, and streaming stores are three times as fast. Which holds cannot be read from the
// topology, as ranks may be unbound or on virtual cores, so now and then a few blocks of each kind are timed. Lines
// that were last streamed make ordinary stores look slow anywhere, so streaming lasts for a term and must then win
// afresh.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "lib/base/clock.h"
#include "lib/reduce/kernels.h"

namespace tutti::core {

class CopyTuner {
 public:
  static constexpr size_t kWorthTiming = 4096;  // bytes

  void fill(std::byte* slot, const std::byte* block, size_t bytes, Hints hints) {
    const bool on_trial = until_trial_ <= 0 && bytes >= kWorthTiming;
    const bool streams = on_trial ? trials_++ % 2 : streams_ && bytes >= kWorthTiming;
    const Time began = on_trial ? Clock::now() : Time{};
    if (streams) hints |= kStream;
    hints ? copy_with_hints(slot, block, bytes, hints)
          : void(std::copy_n(block, bytes, slot));  // an empty block may be null
    if (on_trial) {
      std::atomic_thread_fence(std::memory_order_seq_cst);  // or the last stores would not count
      weigh(streams, static_cast<float>((Clock::now() - began).count()) / static_cast<float>(bytes));
    } else if ((until_trial_ -= static_cast<int64_t>(bytes)) <= 0 && std::exchange(streams_, false)) {
      until_trial_ = kLap;
    }
  }

 private:
  static constexpr int64_t kLap = 1 << 20, kRest = 8 << 20, kTerm = 64 << 20;  // bytes; a lap passes every slot
  static constexpr unsigned kPairs = 3;
  // Streaming must win by this much, because it leaves the reader to fetch from memory.
  static constexpr float kMargin = 2.5;

  // The majority decides, so one disturbed trial changes nothing.
  void weigh(bool streamed, float cost) {
    if (!streamed) return void(ordinary_cost_ = cost);
    wins_ += ordinary_cost_ > kMargin * cost;
    if (trials_ < 2 * kPairs) return;
    streams_ = wins_ > kPairs / 2;
    until_trial_ = streams_ ? kTerm : kRest;
    trials_ = wins_ = 0;
  }

  int64_t until_trial_ = kLap;
  unsigned trials_ = 0, wins_ = 0;
  float ordinary_cost_ = 0;
  bool streams_ = false;
};

}  // namespace tutti::core
