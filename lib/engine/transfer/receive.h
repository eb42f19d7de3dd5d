// The receiving end of a transfer, whichever way its blocks come. For each block in turn: arrived(), data(), confirm(),
// release(). Reading any link may move a block, so a step takes its addresses only when it has all that it needs.
#pragma once

#include <variant>

#include "lib/engine/transfer/cma.h"
#include "lib/engine/transfer/eager.h"
#include "lib/engine/transfer/fragmented.h"
#include "lib/engine/transfer/get.h"
#include "lib/engine/transfer/put.h"
#include "lib/engine/transfer/short.h"

namespace tutti::core {

class Receive {
 public:
  Receive(const Transfer& transfer, PeerCallState& peer_call, std::span<Payload> slots)
      : end_(transfer, peer_call), eager_(slots) {}
  // Only before its first call.
  Receive(Receive&& other) noexcept : end_(std::move(other.end_)), eager_(std::move(other.eager_)) {}

  // Reads the link until the block is there, or `spins` looks have found nothing. The message that is expected next
  // skips the inbox.
  template <bool kBulk>
  [[gnu::always_inline]] bool arrived(uint32_t block, unsigned spins) {
    if (end_.arrived > block || (kBulk && fetch(block))) return true;
    for (Arrival arrival;;) {
      if (!end_.link->receive(arrival)) {
        if (--spins) continue;
        return end_.peer_call.await();
      }
      const uint32_t bytes = kBulk ? end_.transfer.size(block) : end_.header.bytes;
      if (expects(*arrival.header, bytes) && (!kBulk || eager_.count() == block)) [[likely]] {
        keep<kBulk>(*arrival.header, {arrival.payload, end_.link.get(), arrival.token, bytes});
        return true;
      }
      if (!pass_on(arrival)) return false;
      if (end_.arrived > block || (kBulk && fetch(block))) return true;
    }
  }

  // Whether the block is in staging memory, and not in a rank's own buffer.
  template <bool kBulk>
  bool in_link(uint32_t block) const {
    return !kBulk || block < eager_.count();
  }

  template <bool kBulk>
  [[gnu::always_inline]] const std::byte* data(uint32_t block) const {
    if (in_link<kBulk>(block)) return eager_.data<kBulk>(block);
    return std::visit([&](const auto& way) { return way.data(block); }, rest_);
  }

  // Whether it is in memory that another thread could have the link take back.
  bool borrowed(uint32_t block) const { return block < eager_.count() && !end_.transfer.fragment; }

  // After reading a block: throws unless what was read was still meant.
  void confirm() const {
    std::visit([](const auto& way) { way.confirm(); }, rest_);
  }

  template <bool kBulk>
  [[gnu::always_inline]] void release(uint32_t block) {
    if (in_link<kBulk>(block)) return eager_.release<kBulk>(end_, block);
    std::visit([&](const auto& way) { way.release(block); }, rest_);
  }

 private:
  friend class Session;

  struct AllEager {
    static const std::byte* data(uint32_t /*block*/) { return nullptr; }
    static void confirm() {}
    static void release(uint32_t /*block*/) {}
  };

  [[gnu::always_inline]] bool expects(const Header& got, uint32_t bytes) const {
    const Header& wanted = end_.header;
    return got.context_id == end_.call.context_id && got.shape == wanted.shape &&
           got.sequence == end_.call.id.sequence && got.call == wanted.call && got.transfer == wanted.transfer &&
           got.kind == MessageKind::data && got.bytes == bytes;
  }
  template <bool kBulk>
  [[gnu::always_inline]] void keep(const Header& header, const Payload& payload) {
    eager_.keep<kBulk>(end_, payload);
    end_.call.changed = true;
    end_.peer_call.hear();
    if (header.charged) end_.peer_call.refund(payload.bytes);
  }

  bool fetch(uint32_t block);
  bool pass_on(const Arrival& arrival);
  std::optional<Grant> open();
  std::optional<Window> offered(const Payload& payload) const;
  // These are false if it is not what this end expects.
  bool take_data(const Payload& payload);
  bool take_fragment(const Payload& payload);
  bool take_offer(const Payload& payload);
  bool take_attachment(const Payload& payload);
  bool take_short(const Header& header, const Payload& payload);  // which keeps no payload
  void park();
  void close();

  ReceiveEnd end_;
  EagerReceive eager_;
  FragmentedReceive fragments_;
  std::variant<AllEager, PutReceive, GetReceive, CmaReceive, ShortReceive> rest_;
  std::shared_ptr<Mapping> mapping_;  // kept between calls
};

}  // namespace tutti::core
