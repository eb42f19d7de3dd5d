// The queues that the lanes on one card share: a completion queue, and a receive queue if the card can share one. So a
// poll costs what has arrived, however many lanes there are.
//
// They are sized for a number of lanes, and never overrun. They outlive any lane, unless the card breaks them.
#pragma once

#include <tutti/verbs/queue_pair.hpp>
#include <unordered_map>

#include "lib/transport/verbs/card.h"
#include "lib/transport/verbs/flow.h"

namespace tutti::core {

class Lane;
class VerbsHost;

// Keeps a receive queue full. A receive has an id of 0. A write with immediate needs no memory of it, but it has one
// piece, since bnxt_re's provider pads an empty receive only where the queue is not shared.
class Receives {
 public:
  static constexpr uint32_t kRefill = 16;
  // For all that a link's credit allows.
  static constexpr uint32_t kDepth = kImmediates + kUnnumberedNotices + kRefill;

  explicit Receives(const Card& card) : sink_(card.sink.slice()) {
    while (!chain_.full()) chain_.append().add(sink_);
  }

  template <class Queue>
  void fill(const Queue& queue, size_t depth) const {
    verbs::ReceiveRequest<1> receive;
    receive.add(sink_);
    for (size_t count = 0; count < depth; ++count) queue.post(receive).or_throw();
  }

  // Notes that one has been used. Gives an error number, or 0.
  template <class Queue>
  int replace(const Queue& queue) {
    if (++used_ != kRefill) return 0;
    used_ = 0;
    return queue.post(chain_).error;
  }

 private:
  verbs::Slice sink_;
  uint32_t used_ = 0;
  verbs::ReceiveChain<kRefill, 1> chain_;
};

class Queues {
 public:
  // For `lanes` lanes, or as many of them as the card's limits allow.
  Queues(std::shared_ptr<Card> card, size_t lanes, uint32_t send_depth);

  const std::shared_ptr<Card>& card() const { return card_; }
  uint32_t send_depth() const { return send_depth_; }
  const verbs::CompletionQueue& completions() const { return *completions_; }
  const verbs::SharedReceiveQueue* shared_receives() const { return shared_ ? &*shared_ : nullptr; }
  bool broken() const { return broken_; }
  bool has_room() const { return !broken_ && lanes_.size() < capacity_; }

  // Once the lane's queue pair exists, and before it is destroyed.
  void add(Lane& lane);
  void remove(Lane& lane, VerbsHost& host);

  // Hands each completion to its lane.
  void poll();
  void arm();
  // Fails the lanes that an event of this card has ended.
  void notify(const verbs::Event& event);

 private:
  Lane* find(uint32_t number);
  void await_last_request(Lane& lane, VerbsHost& host);
  void break_down(std::string_view why);

  std::shared_ptr<Card> card_;
  uint32_t send_depth_;
  size_t capacity_;
  bool broken_ = false;
  std::optional<verbs::CompletionQueue> completions_;
  std::optional<verbs::SharedReceiveQueue> shared_;
  Receives receives_;
  std::unordered_map<uint32_t, Lane*> lanes_;  // by the number of the queue pair
  std::pair<uint32_t, Lane*> last_found_{};
  Lane* leaving_ = nullptr;
};

}  // namespace tutti::core
