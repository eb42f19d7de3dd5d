#include "lib/engine/peers/peers.h"

#include <bit>

namespace tutti::core {

Peer& Peers::add(int rank) {
  return *(peers_[rank] = std::make_unique<Peer>(rank, ranks(), routes_.traits(rank), counters_, busy_));
}

void Peers::connect(Peer& peer) {
  if (peer.requested || peer.state == Peer::State::dead) return;
  routes_.dial(peer.rank);
  peer.requested = true;
}

void Peers::listen(Transport& transport) {
  if (!std::ranges::count(transports_, &transport)) transports_.push_back(&transport);
}

void Peers::note_fault(Peer& peer, const Error& error) {
  if (!peer.fault.empty()) return;
  faulty.push_back(&peer);
  peer.fault = error.what();
  peer.fault_status = error.status();
  if (peer.state == Peer::State::present) peer.troubled_since = awake_time();
}

void Peers::install(Peer& peer, std::unique_ptr<Link> link, Transport* transport) {
  if (transport) listen(*transport);
  for (auto* list : {&linked_, &polled_}) list->reserve(std::bit_ceil(list->size() + 1));
  if (peer.link)
    std::erase(polled_, &peer);
  else
    linked_.push_back(&peer);
  if (transport && !transport->tells_news()) polled_.push_back(&peer);
  peer.replace_link(std::move(link));
  peer.transport = transport;
  peer.requested = true;
}

void Peers::check_link(Peer& peer) {
  if (peer.link->fault().empty() || peer.broken) return;
  broken.push_back(&peer);
  peer.broken = true;
}

void Peers::diagnose_link(Peer& peer) {
  if (!peer.link || !peer.link->recovery()) return;
  peer.link->recovery()->diagnose();
  check_link(peer);
}

void Peers::drop_link(Peer& peer) {
  peer.drop_link();
  std::erase(linked_, &peer);
  std::erase(polled_, &peer);
}

std::vector<int> Peers::take_active() {
  std::vector<int> ranks;
  for (Peer* peer : linked_) {
    const uint64_t activity = peer->activity();
    if (activity > std::exchange(peer->activity_seen, activity)) ranks.push_back(peer->rank);
  }
  return ranks;
}

std::vector<Peer*> Peers::finish() {
  std::vector<Peer*> owed;
  for (Peer* peer : linked_) {
    if (peer->listening() && !peer->link->finish()) owed.push_back(peer);
    check_link(*peer);
  }
  return owed;
}

void Peers::close() noexcept {
  linked_.clear();
  polled_.clear();
  transports_.clear();
  for (const auto& peer : peers_)
    if (peer) peer->drop_link();
}

bool Peers::visit(Peer& peer, Reader& reader) {
  const bool arrived = peer.transport && !peer.transport->quiet(*peer.link) && reader.drain(peer);
  const bool sent = peer.progress(arrived);
  check_link(peer);
  return arrived || sent;
}

bool Peers::sweep(Reader& reader, size_t most) {
  swept = true;
  for (Transport* transport : transports_) {
    transport->poll();
    for (int rank = transport->next_news(); rank >= 0; rank = transport->next_news()) {
      Peer& peer = (*this)[rank];
      connect(peer);
      if (peer.link) peer.mark_busy();
    }
  }
  bool moved = false;
  for (Peer& peer : busy_)
    if (peer.link && (!peer.transport || most < polled_.size() || peer.transport->tells_news()))
      moved |= visit(peer, reader);
  for (size_t left = std::min(most, polled_.size()); left > 0; --left) {
    if (++next_visit_ >= polled_.size()) next_visit_ = 0;
    moved |= visit(*polled_[next_visit_], reader);
  }
  return moved;
}

bool Peers::owing() const {
  for (const Peer& peer : busy_)
    if (peer.congested()) return true;
  return handshaking;
}

void Peers::arm(std::vector<pollfd>& interests) {
  for (Transport* transport : transports_) {
    transport->arm();
    interests.push_back({transport->descriptor(), POLLIN});
  }
  for (Peer* peer : polled_) peer->link->arm();
}

void Peers::disarm() {
  for (Transport* transport : transports_) transport->disarm();
}

}  // namespace tutti::core
