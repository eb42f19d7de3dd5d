// The other ranks that this one has dealings with, and their links, which are made on first use.
#pragma once

#include <deque>
#include <map>

#include "lib/control/mesh.h"
#include "lib/engine/filler.h"
#include "lib/settings/settings.h"
#include "lib/transport/link.h"

namespace tutti::core {

class Engine;
struct Inlet;

struct Peer {
  enum class State { present, departed, dead };

  int rank = 0;
  Transport* transport = nullptr;
  std::unique_ptr<Link> link;  // once established

  State state = State::present;
  bool exited = false;  // dead for certain
  std::string fate;     // how it died

  // Messages without payload data, for which the link has had no room yet.
  struct Note {
    Header header;
    std::vector<std::byte> payload;
  };
  std::deque<Note> backlog;

  std::vector<Inlet*> tickets;  // by the grants that are open
  unsigned next_ticket = 0;
  int congested_sweeps = 0;
  Filler filler;

  bool requested = false;
  std::unique_ptr<Link> forming;
  std::string fault;  // why the link could not be made, or has stopped
  tutti_status fault_status = TUTTI_ERR_TRANSPORT;
  Time troubled_since{};  // when it departed or its link failed
  bool fault_judged = false;

  // Whether anything sent to it can still matter.
  bool listening() const { return state == State::present && link && link->fault().empty(); }
};

class Peers {
 public:
  explicit Peers(Engine& engine) : engine_(engine) {}

  Peer& operator[](int rank);
  const Peer* find(int rank) const;
  const std::vector<Peer*>& linked() const { return linked_; }
  const char* transport_name(int rank) const;

  void connect(Peer& peer);
  void adopt(int rank, Mesh::LinkSocket socket);
  bool forming() const { return !forming_.empty(); }
  void advance_handshakes();
  void drop_link(Peer& peer);
  void close(Time deadline);

  // Sends a message that needs no credit from the engine: now if there is room, and else from the backlog.
  void note(Peer& peer, Header header, std::span<const std::byte> payload = {});
  // Takes in and pushes out whatever every link allows. True if anything arrived.
  bool sweep();
  // Whether a sweep has work that no arrival will prompt.
  bool owing() const;

  void arm(std::vector<pollfd>& interests);
  void disarm();

 private:
  TransportChoice choice(int rank) const;
  Transport& transport(TransportChoice choice);
  bool try_note(Peer& peer, const Header& header, std::span<const std::byte> payload);
  void note_fault(Peer& peer, const Error& error);

  Engine& engine_;
  std::map<TransportChoice, std::unique_ptr<Transport>> transports_;
  std::map<int, Peer> peers_;
  std::vector<Peer*> linked_, forming_;
};

}  // namespace tutti::core
