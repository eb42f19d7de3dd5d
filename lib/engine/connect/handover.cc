#include "lib/engine/connect/handover.h"

namespace tutti::core {
namespace {

// Stands between a link and the next: it delivers the last messages of the first, and takes none.
class HandoverLink final : public Link {
 public:
  HandoverLink(std::string messages, size_t max_payload) : messages_(std::move(messages)) {
    for (size_t at = 0; at != messages_.size(); at += packed_size(header(at).bytes)) {
      const size_t left = messages_.size() - at;
      if (left < sizeof(Header) || header(at).bytes > max_payload || left < packed_size(header(at).bytes))
        fail(TUTTI_ERR_TRANSPORT, "a message arrived damaged");
    }
  }

  bool establish() override { return true; }
  std::byte* reserve(size_t /*bytes*/, const std::byte* /*spent*/) override { return nullptr; }
  void send(const Header& /*header*/) override {}

  bool receive(Arrival& arrival) override {
    if (next_ == messages_.size()) return false;
    arrival = {&header(next_), reinterpret_cast<const std::byte*>(&header(next_) + 1), 0};
    next_ += packed_size(arrival.header->bytes);
    return true;
  }
  void release(uint32_t /*token*/) override {}

 private:
  const Header& header(size_t at) const { return *reinterpret_cast<const Header*>(messages_.data() + at); }

  const std::string messages_;
  size_t next_ = 0;
};

}  // namespace

Handover::Handover(Peer& peer, Mesh& mesh, const Network& network, size_t max_payload, const std::string& why)
    : peer_(peer), mesh_(mesh), network_(network), max_payload_(max_payload) {
  peer_.link->recovery()->halt();
  mesh_.send(peer_.rank, message::Halted{why.substr(0, message::kLongestText)});
}

void Handover::on(const message::Halted& /*halted*/) {
  network_.inbox.drain(peer_);
  mesh_.send(peer_.rank, message::Tally{peer_.link->recovery()->tally()});
}

void Handover::on(const message::Tally& tally) {
  const std::string missing = peer_.link->recovery()->missing(tally.arrived);
  size_t sent = 0;
  do {
    std::string piece = missing.substr(sent, message::kLongestText);
    sent += piece.size();
    mesh_.send(peer_.rank, message::Missing{sent == missing.size(), std::move(piece)});
  } while (sent != missing.size());
}

// The old link is gone before a block that it may have been writing is delivered.
void Handover::on(const message::Missing& missing) {
  missing_ += missing.bytes;
  if (!missing.last) return;
  auto gap =
      std::make_unique<HandoverLink>(peer_.link->recovery()->complete(std::exchange(missing_, {})), max_payload_);
  network_.peers.install(peer_, std::move(gap), nullptr);
  network_.inbox.drain(peer_);
  recovered_ = true;
  mesh_.send(peer_.rank, message::Recovered{});
}

}  // namespace tutti::core
