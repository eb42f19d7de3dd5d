// Cross-memory attach (CMA), between ranks of one host whose kernel allows it: the sender offers a buffer of any kind
// that is complete from the start of the call, and the receiver has the kernel copy each block straight to its place.
// One credit, for all of them, gives the buffer back. A receiver that cannot read a block says so, and the rest are
// eager.
#pragma once

#include "lib/engine/transfer/peer_call.h"

namespace tutti::core {

class CmaSend {
 public:
  // False if the buffer cannot be offered.
  static bool offer(SendEnd& end) {
    Window window{};
    if (!end.transfer.attachable || !end.peer_call.attach(end.transfer, window)) return false;
    end.offer(MessageKind::attachment, window);
    return true;
  }

  static bool permitted(SendEnd& /*end*/, uint32_t /*block*/, size_t /*bytes*/) { return true; }
  static bool reserve(SendEnd& /*end*/, uint32_t /*block*/, size_t /*bytes*/, const std::byte* /*spent*/) {
    return true;
  }
  static void post(SendEnd& /*end*/, uint32_t /*block*/, const std::byte* /*value*/, size_t /*bytes*/) {}
  static void pause(SendEnd& /*end*/) {}
  bool finished(const SendEnd& end) const {
    return end.credited == end.transfer.blocks || next_ == end.transfer.blocks;
  }

  // The step that sends has long gone by, so the blocks go as control messages, as far as the credits reach.
  void stage_the_rest(SendEnd& end) {
    if (!next_) next_ = end.credited;
    for (uint32_t& block = *next_; block < std::min(end.transfer.blocks, end.credited + end.transfer.credits);
         ++block) {
      end.peer_call.send_control(end.header_of(MessageKind::data), {end.home(block), end.transfer.size(block)});
      end.call.counters.bytes_copied += end.transfer.size(block);
    }
  }
  bool refused() const { return next_.has_value(); }

 private:
  std::optional<uint32_t> next_;  // to be staged
};

class CmaReceive {
 public:
  CmaReceive(ReceiveEnd& end, const Window& window) : end_(end), window_(window) {}

  // When its step has come to the block, and so may write its place. False, after telling the sender, if it cannot.
  bool fetch(uint32_t block) const {
    const UserBuffer* buffer = end_.buffer();
    if (buffer && buffer->data() &&
        end_.link->mappings()->read(window_, block * end_.transfer.stride,
                                    {end_.home(block), end_.transfer.size(block)})) {
      end_.arrived = block + 1;
      return true;
    }
    end_.credit(block, MessageKind::refusal);
    return false;
  }

  const std::byte* data(uint32_t block) const { return end_.home(block); }
  static void confirm() {}
  void release(uint32_t block) const {
    if (block + 1 == end_.transfer.blocks) end_.credit(block + 1);
  }

 private:
  ReceiveEnd& end_;
  Window window_;
};

}  // namespace tutti::core
