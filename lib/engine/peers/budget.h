// How much one rank may send another for calls that the other has not started.
//
// A rank has one budget for what it may be made to hold, in equal shares for the ranks of the job. A sender that has
// spent its share sends no data until the receiver has started the call, so no call ever depends on a refund.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace tutti::core {

// Each has its own part of a share, so that messages which lie unreceived do not slow collectives.
enum class Traffic : uint8_t { collectives, messages };

class EagerBudget {
 public:
  static constexpr size_t kPerRank = 64 << 20;
  static constexpr size_t kMostForCollectives = 768 << 10;  // a root gains nothing by running further ahead
  static constexpr size_t kPerMessage = 256;                // what keeping even an empty one costs the receiver

  static size_t limit(int ranks, Traffic traffic) {
    const size_t share = kPerRank / std::max(ranks, 2), collectives = std::min(kMostForCollectives, share / 2);
    return traffic == Traffic::collectives ? collectives : share - collectives;
  }
  static size_t cost(size_t bytes) { return bytes + kPerMessage; }

  EagerBudget(int ranks, Traffic traffic) : limit_(limit(ranks, traffic)), left_(limit_) {}

  // As the sender.
  bool affords(size_t bytes) const { return cost(bytes) <= left_; }
  void charge(size_t bytes) { left_ -= cost(bytes); }
  void restore(size_t charged) { left_ += charged; }

  // As the receiver.
  void owe(size_t bytes) { owed_ += cost(bytes); }
  bool refund_due() const { return owed_ > limit_ / 3; }
  size_t owed() const { return owed_; }
  void refunded() { owed_ = 0; }

 private:
  size_t limit_, left_, owed_ = 0;
};

}  // namespace tutti::core
