#include "lib/engine/peers.h"

#include "lib/engine/engine.h"
#include "lib/transport/shm/transport.h"
#include "lib/transport/tcp/transport.h"
#include "lib/transport/verbs/transport.h"

namespace tutti::core {
namespace {

// Held arrivals are copied out only when the link has stayed congested this long, as a pipeline soon frees them itself.
constexpr int kSweepsBeforeSpill = 32;

}  // namespace

TransportChoice Peers::choice(int rank) const {
  const Job& job = engine_.job;
  return job.hosts[rank] == job.hosts[job.roster.rank] ? TransportChoice::shm : job.between_hosts;
}

const char* Peers::transport_name(int rank) const {
  if (rank == engine_.job.roster.rank) return "self";
  return choice(rank) == TransportChoice::shm ? "shm" : choice(rank) == TransportChoice::tcp ? "tcp" : "verbs";
}

Transport& Peers::transport(TransportChoice choice) {
  if (const auto found = transports_.find(choice); found != transports_.end()) return *found->second;
  auto made = choice == TransportChoice::shm   ? make_shm_transport(engine_.counters)
              : choice == TransportChoice::tcp ? make_tcp_transport(engine_.counters)
                                               : make_verbs_transport(engine_.settings.verbs, engine_.job.roster.size(),
                                                                      engine_.log, engine_.counters);
  return *(transports_[choice] = std::move(made));
}

Peer& Peers::operator[](int rank) {
  Peer& peer = peers_[rank];
  peer.rank = rank;
  return peer;
}

const Peer* Peers::find(int rank) const {
  const auto found = peers_.find(rank);
  return found == peers_.end() ? nullptr : &found->second;
}

void Peers::connect(Peer& peer) {
  if (!std::exchange(peer.requested, true))
    engine_.mesh.request_link(peer.rank, choice(peer.rank) == TransportChoice::tcp);
}

void Peers::note_fault(Peer& peer, const Error& error) {
  if (!peer.fault.empty()) return;
  peer.fault = error.what();
  peer.fault_status = error.status();
  if (peer.state == Peer::State::present) peer.troubled_since = Clock::now();
  engine_.failures.suspect(peer);
}

void Peers::adopt(int rank, Mesh::LinkSocket socket) {
  Peer& peer = (*this)[rank];
  if (peer.link || peer.forming || peer.state == Peer::State::dead) return;
  peer.requested = true;
  try {
    peer.transport = &transport(choice(rank));
    peer.forming = peer.transport->open(
        {std::move(socket.socket), socket.dialled, engine_.job.chunk, engine_.job.roster.describe(rank)});
    forming_.push_back(&peer);
  } catch (const std::exception&) {
    note_fault(peer, current_error());
  }
}

void Peers::advance_handshakes() {
  std::erase_if(forming_, [&](Peer* peer) {
    try {
      if (!peer->forming->establish()) return false;
      peer->link = std::move(peer->forming);
      linked_.push_back(peer);
      ++engine_.counters.links;
      engine_.log.debug("linked to rank ", peer->rank, " by ", transport_name(peer->rank));
      engine_.waiting.wake_sleepers();
    } catch (const std::exception&) {
      // The link is kept, and so its socket open, until this end has said why it failed.
      note_fault(*peer, current_error());
    }
    return true;
  });
}

void Peers::drop_link(Peer& peer) {
  if (peer.link) engine_.inbox.spill(peer);
  std::erase(linked_, &peer);
  std::erase(forming_, &peer);
  peer.backlog.clear();
  peer.link.reset();
  peer.forming.reset();
}

void Peers::close(Time deadline) {
  for (Peer* peer : linked_)
    if (peer->listening()) peer->link->close(deadline);
}

bool Peers::try_note(Peer& peer, const Header& header, std::span<const std::byte> payload) {
  std::byte* room = peer.link->reserve(payload.size(), nullptr);
  if (!room) return !peer.listening();
  std::ranges::copy(payload, room);
  peer.link->send(header);
  ++engine_.counters.control_messages;
  return true;
}

void Peers::note(Peer& peer, Header header, std::span<const std::byte> payload) {
  header.bytes = payload.size();
  if (peer.link && (!peer.backlog.empty() || !try_note(peer, header, payload)))
    peer.backlog.push_back({header, {payload.begin(), payload.end()}});
}

bool Peers::sweep() {
  if (forming()) advance_handshakes();
  for (const auto& entry : transports_) entry.second->poll();
  bool moved = false;
  for (Peer* peer : linked_) {
    Link& link = *peer->link;
    const bool arrived = !peer->transport->quiet(link) && engine_.inbox.drain(*peer);
    moved |= arrived;
    for (; !peer->backlog.empty() && try_note(*peer, peer->backlog[0].header, peer->backlog[0].payload); moved = true)
      peer->backlog.pop_front();
    if (const uint64_t before = link.settled(); link.issued() != before) {
      link.flush();
      moved |= link.settled() != before;
    }
    peer->congested_sweeps = !arrived && link.congested() ? peer->congested_sweeps + 1 : 0;
    if (peer->congested_sweeps == kSweepsBeforeSpill) {
      engine_.inbox.spill(*peer);
      peer->congested_sweeps = 0;
    }
    if (!link.fault().empty()) note_fault(*peer, Error(TUTTI_ERR_TRANSPORT, link.fault()));
  }
  return moved;
}

bool Peers::owing() const {
  return forming() || std::ranges::any_of(linked_, [](const Peer* peer) { return peer->congested_sweeps > 0; });
}

void Peers::arm(std::vector<pollfd>& interests) {
  for (const auto& entry : transports_) {
    entry.second->arm();
    interests.push_back({entry.second->descriptor(), POLLIN});
  }
  for (Peer* peer : linked_) peer->link->arm();
}

void Peers::disarm() {
  for (Peer* peer : linked_) peer->link->disarm();
  for (const auto& entry : transports_) entry.second->disarm();
}

}  // namespace tutti::core
