// The put protocol: the receiver's clear-to-send grants a window of its buffer, the sender writes blocks straight
// there, and notices that carry the grant's window id say how many. It needs registered or shared memory at the
// receiver.
#pragma once

#include "lib/engine/transfer/copy.h"
#include "lib/engine/transfer/peer_call.h"

namespace tutti::core {

// Where the link maps the window: the sender's own stores place the blocks, from memory of any kind.
class MappedPutSend {
 public:
  MappedPutSend(std::byte* window, uint16_t window_id) : window_(window), window_id_(window_id) {}

  static bool permitted(SendEnd& /*end*/, uint32_t /*block*/, size_t /*bytes*/) { return true; }
  bool reserve(SendEnd& end, uint32_t block, size_t /*bytes*/, const std::byte* /*spent*/) const {
    end.room = window_ + block * end.transfer.stride;
    return true;
  }
  void post(SendEnd& end, uint32_t block, const std::byte* value, size_t bytes) {
    constexpr uint32_t kBlocksPerReport = 8;
    end.count(bytes);
    if (end.room != value) copy_bytes(end.room, value, bytes, end.transfer.hints & kFar);
    end.call.unannounced = true;
    if (++unannounced_ < kBlocksPerReport && block + 1 < end.transfer.blocks) return;
    // The step of a reply is about to release the block that it answers, which may send a credit.
    end.transfer.reply_to < 0 ? pause(end) : prepare_report(end);
  }
  void pause(SendEnd& end) {
    prepare_report(end);
    end.peer_call.announce();
  }
  static bool finished(const SendEnd& /*end*/) { return true; }

 private:
  void prepare_report(SendEnd& end) { end.peer_call.unreported = {window_id_, std::exchange(unannounced_, 0)}; }

  std::byte* window_;
  uint16_t window_id_, unannounced_ = 0;
};

// Where a card writes to the window, from a buffer that it can pin: a write with immediate is block and notice at once.
// If that fails, or the link is no longer the one that the window was opened to, messages carry the blocks.
class RdmaPutSend {
 public:
  explicit RdmaPutSend(const Grant& grant) : grant_(grant) {}

  static bool permitted(SendEnd& /*end*/, uint32_t /*block*/, size_t /*bytes*/) { return true; }
  bool reserve(SendEnd& end, uint32_t /*block*/, size_t bytes, const std::byte* /*spent*/) const {
    using enum PutWindows::Writable;
    PutWindows* const windows = grant_.epoch == end.peer_call.peer.epoch ? end.link->windows() : nullptr;
    const auto when = windows ? windows->reserve_write(bytes, *end.lent()) : never;
    end.room = when == never ? end.link->reserve(bytes, nullptr) : nullptr;
    return when == now || end.room || end.peer_call.await_room();
  }
  void post(SendEnd& end, uint32_t block, const std::byte* /*value*/, size_t bytes) const {
    end.count(bytes);
    if (!end.room)
      return end.link->windows()->write(grant_.window, block * end.transfer.stride, {end.home(block), bytes},
                                        *end.lent(), grant_.window_id);
    const Header header{
        .transfer = grant_.window_id, .bytes = static_cast<uint32_t>(bytes), .kind = MessageKind::carried};
    end.link->send_from(header, end.room, end.home(block), end.lent());
  }
  static void pause(SendEnd& /*end*/) {}
  static bool finished(const SendEnd& /*end*/) { return true; }

 private:
  Grant grant_;
};

class PutReceive final : public WindowIds::Holder {
 public:
  explicit PutReceive(ReceiveEnd& end) : end_(end), window_id_(end.peer_call.peer.window_ids.issue(*this)) {}
  PutReceive(const PutReceive&) = delete;
  PutReceive& operator=(const PutReceive&) = delete;
  ~PutReceive() {
    if (window_id_) end_.peer_call.peer.window_ids.give_back(*window_id_);
  }

  // Nothing if the window cannot be opened.
  std::optional<Grant> grant() const {
    Grant grant{{}, end_.transfer.number, window_id_.value_or(0), end_.peer_call.peer.epoch};
    return window_id_ && end_.peer_call.expose(end_.transfer, grant.window) ? std::optional(grant) : std::nullopt;
  }

  void count_put(uint32_t blocks) override {
    end_.arrived += std::min(blocks, end_.transfer.blocks - end_.arrived);
    end_.call.wake();
  }
  void place(std::span<const std::byte> block) override {
    if (end_.arrived == end_.transfer.blocks || block.size() != end_.transfer.size(end_.arrived)) return;
    copy_bytes(end_.home(end_.arrived), block.data(), block.size(), 0);
    end_.call.counters.bytes_copied += block.size();
    count_put(1);
  }

  const std::byte* data(uint32_t block) const { return end_.home(block); }
  static void confirm() {}
  static void release(uint32_t /*block*/) {}

 private:
  ReceiveEnd& end_;
  std::optional<uint16_t> window_id_;
};

}  // namespace tutti::core
