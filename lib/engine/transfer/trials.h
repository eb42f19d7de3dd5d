// Decides whether an exchange or a scatter is attached or staged.
//
// Either way can be twice as fast as the other, depending on the CPU, on what the kernel charges for pinning a page,
// and on whether the cores share a cache. So a call that is often repeated times both now and then, in the same
// repetitions on every rank. Until then, and unless attaching clearly wins, it is staged.
#pragma once

#include <algorithm>
#include <array>

#include "lib/base/clock.h"

namespace tutti::core {

class CmaTrials {
 public:
  // At the start of each call: whether it attaches.
  bool begin() {
    turn_ = (turn_ + 1) % kPeriod;
    heard_ = {};
    if (turn_ == 0) best_.fill(kForever);
    return turn_ < kTrials ? turn_ % 2 : attaches_;
  }

  // The time counts from when all peers have been heard, so that a late one does not spoil it.
  bool awaits_peers() const { return turn_ < kTrials && heard_ == Time{}; }
  void hear_peers(Time now) { heard_ = now; }
  bool timing() const { return heard_ != Time{}; }

  void end(Time now) {
    best_[turn_ % 2] = std::min<Duration>(best_[turn_ % 2], now - heard_);
    if (turn_ == kTrials - 1) attaches_ = best_[1] + best_[1] / 8 < best_[0];
  }

 private:
  static constexpr unsigned kFirstRest = 16, kTrials = 4, kPeriod = 256;  // calls

  unsigned turn_ = kPeriod - kFirstRest - 1;
  bool attaches_ = false;
  Time heard_{};
  std::array<Duration, 2> best_{};  // staged, and attached
};

}  // namespace tutti::core
