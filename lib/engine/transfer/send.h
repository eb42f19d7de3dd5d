// The sending end of a transfer, whichever way its blocks go. For each block in turn: permitted(), reserve(), post(),
// and announce() once the step has released its operands. Asking for permission may make this rank speak, which would
// undo a reservation, so a step that has several sends gets all its permissions first.
#pragma once

#include <variant>

#include "lib/engine/transfer/cma.h"
#include "lib/engine/transfer/eager.h"
#include "lib/engine/transfer/get.h"
#include "lib/engine/transfer/put.h"
#include "lib/engine/transfer/receive.h"

namespace tutti::core {

class Send {
 public:
  // `reply_to` is the receive that Transfer::reply_to names.
  Send(const Transfer& transfer, PeerCallState& peer_call, const Receive* reply_to)
      : end_(transfer, peer_call), reply_to_(reply_to) {}

  template <bool kBulk>
  [[gnu::always_inline]] bool permitted(uint32_t block, size_t bytes) {
    if constexpr (!kBulk) return EagerSend::permitted<false>(end_, block, bytes);
    return std::visit([&](auto& way) { return way.permitted(end_, block, bytes); }, way_);
  }

  template <bool kBulk>
  [[gnu::always_inline]] bool reserve(uint32_t block, size_t bytes, bool may_reply) {
    const bool replies = may_reply && reply_to_ && reply_to_->in_link<kBulk>(block);
    const std::byte* spent = replies ? reply_to_->data<kBulk>(block) : nullptr;
    if constexpr (!kBulk) return EagerSend::reserve(end_, block, bytes, spent);
    return std::visit([&](auto& way) { return way.reserve(end_, block, bytes, spent); }, way_);
  }
  // A block that is made here need not be copied. Null for a send that is passive, or that a card writes.
  std::byte* room() const { return end_.room; }
  // Whether sending from anywhere else is a copy to the room.
  bool copies_to_room() const { return end_.peer_call.peer.traits.shared_slots; }

  // If the transfer has a place in the caller's buffer, the block must be there as well.
  template <bool kBulk>
  [[gnu::always_inline]] void post(uint32_t block, const std::byte* value, size_t bytes) {
    if constexpr (!kBulk) return EagerSend::post<false>(end_, block, value, bytes);
    std::visit([&](auto& way) { way.post(end_, block, value, bytes); }, way_);
  }

  void announce() { end_.peer_call.announce(); }

  // Whether the blocks go with no work at this end.
  bool passive() const { return std::holds_alternative<GetSend>(way_) || std::holds_alternative<CmaSend>(way_); }

 private:
  friend class Session;

  void open(bool attaches);
  void take_grant(const Grant& grant);
  void take_credit(uint32_t consumed, bool refused);
  // No block will follow for now.
  void pause() {
    std::visit([&](auto& way) { way.pause(end_); }, way_);
  }
  // After the last block: whether the receiver is done with this rank's memory.
  bool finished() const {
    return std::visit([&](const auto& way) { return way.finished(end_); }, way_);
  }

  SendEnd end_;
  const Receive* reply_to_;
  std::variant<EagerSend, MappedPutSend, RdmaPutSend, GetSend, CmaSend, FragmentedSend> way_;
  std::shared_ptr<Mapping> mapping_;  // kept between calls
};

}  // namespace tutti::core
