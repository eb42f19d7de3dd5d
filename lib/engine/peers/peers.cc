#include "lib/engine/peers/peers.h"

namespace tutti::core {

Peer& Peers::add(int rank) {
  return *(peers_[rank] = std::make_unique<Peer>(rank, ranks(), routes_.traits(rank), counters_, busy_));
}

void Peers::connect(Peer& peer) {
  if (peer.requested) return;
  routes_.dial(peer.rank);
  peer.requested = true;
}

void Peers::note_fault(Peer& peer, const Error& error) {
  if (!peer.fault.empty()) return;
  faulty.push_back(&peer);
  peer.fault = error.what();
  peer.fault_status = error.status();
  if (peer.state == Peer::State::present) peer.troubled_since = Clock::now();
}

void Peers::adopt(int rank, LinkRequest request) {
  Peer& peer = (*this)[rank];
  if (peer.link || peer.forming || peer.state == Peer::State::dead) return;
  peer.requested = true;
  request.rank = rank;
  try {
    peer.transport = &routes_.transport(rank);
    if (!std::ranges::count(transports_, peer.transport)) transports_.push_back(peer.transport);
    peer.forming = peer.transport->open(std::move(request));
    forming_.push_back(&peer);
  } catch (const std::exception&) {
    note_fault(peer, current_error());
  }
}

void Peers::advance_handshakes() {
  for (size_t index = forming_.size(); index-- > 0;) {
    Peer& peer = *forming_[index];
    try {
      if (!peer.forming->establish()) continue;
      linked_.push_back(&peer);
      if (!peer.transport->tells_news()) polled_.push_back(&peer);
      peer.mark_busy();  // news may have come already
      peer.link = std::move(peer.forming);
      peer.for_room.wake_first();
      peer.for_turn.wake_first();
      ++counters_.links;
    } catch (const std::exception&) {
      // The link is kept, and so its socket open, until this end has said why it failed.
      note_fault(peer, current_error());
    }
    forming_.erase(forming_.begin() + static_cast<ptrdiff_t>(index));
    if (peer.link) log_.debug("linked to rank ", peer.rank, " by ", peer.traits.name);
  }
}

void Peers::drop_link(Peer& peer) {
  peer.drop_link();
  std::erase(linked_, &peer);
  std::erase(polled_, &peer);
  std::erase(forming_, &peer);
}

void Peers::flush(Time deadline) noexcept {
  for (Peer* peer : linked_) {
    try {
      if (peer->listening()) peer->link->close(deadline);
    } catch (const std::exception&) {  // if it lacks something, it will be told that this rank has left
    }
  }
}

void Peers::close() noexcept {
  linked_.clear();
  polled_.clear();
  forming_.clear();
  transports_.clear();
  for (const auto& peer : peers_)
    if (peer) peer->drop_link();
}

bool Peers::visit(Peer& peer, Reader& reader) {
  const bool arrived = !peer.transport->quiet(*peer.link) && reader.drain(peer);
  const bool sent = peer.tend(arrived);
  if (!peer.link->fault().empty() && peer.fault.empty())
    note_fault(peer, Error(TUTTI_ERR_TRANSPORT, peer.link->fault()));
  return arrived || sent;
}

bool Peers::sweep(Reader& reader, size_t most) {
  if (forming()) advance_handshakes();
  for (Transport* transport : transports_) {
    transport->poll();
    for (int rank = transport->next_news(); rank >= 0; rank = transport->next_news())
      if (peers_[rank]->link) peers_[rank]->mark_busy();
  }
  bool moved = false;
  for (Peer& peer : busy_)
    if (peer.link && (most < polled_.size() || peer.transport->tells_news())) moved |= visit(peer, reader);
  for (size_t left = std::min(most, polled_.size()); left > 0; --left) {
    if (++next_visit_ >= polled_.size()) next_visit_ = 0;
    moved |= visit(*polled_[next_visit_], reader);
  }
  return moved;
}

bool Peers::owing() const {
  for (const Peer& peer : busy_)
    if (peer.congested()) return true;
  return forming();
}

void Peers::arm(std::vector<pollfd>& interests) {
  for (Transport* transport : transports_) {
    transport->arm();
    interests.push_back({transport->descriptor(), POLLIN});
  }
  for (Peer* peer : polled_) peer->link->arm();
}

void Peers::disarm() {
  for (Peer* peer : polled_) peer->link->disarm();
  for (Transport* transport : transports_) transport->disarm();
}

}  // namespace tutti::core
