// The get protocol: the sender offers a window of a shared buffer that is complete from the start of the call, and the
// receiver reads the blocks there. One credit, for all of them, gives the buffer back.
#pragma once

#include "lib/engine/transfer/peer_call.h"

namespace tutti::core {

struct GetSend {
  // False if the buffer cannot be offered.
  static bool offer(SendEnd& end) {
    Window window{};
    if (!end.transfer.offerable || !end.link->mappings() || !end.peer_call.expose(end.transfer, window)) return false;
    end.offer(MessageKind::offer, window);
    return true;
  }

  static bool permitted(SendEnd& /*end*/, uint32_t /*block*/, size_t /*bytes*/) { return true; }
  static bool reserve(SendEnd& /*end*/, uint32_t /*block*/, size_t /*bytes*/, const std::byte* /*spent*/) {
    return true;
  }
  static void post(SendEnd& /*end*/, uint32_t /*block*/, const std::byte* /*value*/, size_t /*bytes*/) {}
  static void pause(SendEnd& /*end*/) {}
  static bool finished(const SendEnd& end) { return end.credited == end.transfer.blocks; }
};

class GetReceive {
 public:
  // `mapping` outlives it.
  GetReceive(ReceiveEnd& end, const std::byte* window, const Mapping& mapping)
      : end_(end), window_(window), mapping_(mapping) {
    end.arrived = end.transfer.blocks;
  }

  const std::byte* data(uint32_t block) const { return window_ + block * end_.transfer.stride; }
  void confirm() const {
    if (!still_guarded(mapping_)) [[unlikely]]
      fail(TUTTI_ERR_PEER, end_.call.matching->group->describe(end_.peer_call.peer.rank),
           " gave up the call while its buffer was being read");
  }
  void release(uint32_t block) const {
    if (block + 1 == end_.transfer.blocks) end_.credit(block + 1);
  }

 private:
  ReceiveEnd& end_;
  const std::byte* window_;
  const Mapping& mapping_;
};

}  // namespace tutti::core
