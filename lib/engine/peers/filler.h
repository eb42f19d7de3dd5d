// Copies blocks into the shared slots of a peer that only reads them.
//
// Between cores that share a cache, ordinary stores are the faster. Between those that do not, each line has to be won
// back from the reader first, and streaming stores are three times as fast. Which holds cannot be read from the
// topology, as ranks may be unbound or on virtual cores, so now and then a block of each kind is timed.
#pragma once

#include <algorithm>

#include "lib/base/clock.h"
#include "lib/reduce/kernels.h"

namespace tutti::core {

class Filler {
 public:
  static constexpr size_t kWorthTiming = 4096;  // bytes

  void fill(std::byte* slot, const std::byte* block, size_t bytes, Hints hints) {
    const bool on_trial = trial_ && bytes >= kWorthTiming;
    const bool streams = on_trial ? --trial_ % 2 : leaning_ > 0;
    const Time began = on_trial ? Clock::now() : Time{};
    copy_with_hints(slot, block, bytes, streams && bytes >= kWorthTiming ? hints | kStream : hints);
    if (on_trial)
      weigh(streams, static_cast<float>((Clock::now() - began).count()) / static_cast<float>(bytes));
    else if (!trial_ && --rest_ == 0)
      trial_ = 2;
  }

 private:
  static constexpr unsigned kShortRest = 8, kLongRest = 128;
  // Streaming must win by this much, because it leaves the reader to fetch from memory.
  static constexpr float kMargin = 1.5;

  // One disturbed trial changes nothing: it only brings the next one sooner.
  void weigh(bool streamed, float cost) {
    if (streamed) return void(streamed_cost_ = cost);
    leaning_ = std::clamp(leaning_ + (cost > kMargin * streamed_cost_ ? 2 : -2), -3, 3);
    rest_ = leaning_ == 3 || leaning_ == -3 ? kLongRest : kShortRest;
  }

  unsigned trial_ = 0, rest_ = 2 * kShortRest;  // blocks
  int leaning_ = -1;                            // towards streaming
  float streamed_cost_ = 0;
};

}  // namespace tutti::core
