// The ranks that this one has dealings with, and their links, which are made on first use.
#pragma once

#include <poll.h>

#include "lib/base/error.h"
#include "lib/engine/peers/peer.h"

namespace tutti::core {

// How each rank is reached.
class Routes {
 public:
  virtual const LinkTraits& traits(int rank) const = 0;
  // Has both ends install a link.
  virtual void dial(int rank) = 0;

 protected:
  ~Routes() = default;
};

// Takes arrivals off links.
class Reader {
 public:
  // True if there were any.
  virtual bool drain(Peer& peer) = 0;

 protected:
  ~Reader() = default;
};

class Peers {
 public:
  Peers(int ranks, Routes& routes, Counters& counters) : routes_(routes), counters_(counters), peers_(ranks) {}

  int ranks() const { return static_cast<int>(peers_.size()); }
  Peer& operator[](int rank) { return peers_[rank] ? *peers_[rank] : add(rank); }
  const Peer* find(int rank) const { return peers_[rank].get(); }

  void connect(Peer& peer);
  // Polls a transport from now on, for peers that may speak first.
  void listen(Transport& transport);
  // Gives the peer an established link, in place of any that it has.
  void install(Peer& peer, std::unique_ptr<Link> link, Transport* transport);
  // There will be no link, or no other.
  void note_fault(Peer& peer, const Error& error);
  void diagnose_link(Peer& peer);
  void drop_link(Peer& peer);
  // Before an orderly end, again and again: the peers that have yet to get all that has been sent to them.
  std::vector<Peer*> finish();
  // The ranks whose hosts have sent or acknowledged anything on a link since the last time.
  std::vector<int> take_active();
  std::span<Peer* const> linked() const { return linked_; }
  // Once nothing borrows from the links.
  void close() noexcept;

  // Takes in and pushes out what links allow: those that are busy or have news, and `most` of the others, in turn. True
  // if anything moved.
  bool sweep(Reader& reader, size_t most = SIZE_MAX);
  // Whether a sweep has work that no arrival will prompt.
  bool owing() const;

  void arm(std::vector<pollfd>& interests);
  void disarm();

  // Since somebody last emptied these: the peers whose links have failed, and those that note_fault() was given.
  std::vector<Peer*> broken, faulty;
  bool handshaking = false;  // some link is being made
  bool swept = false;        // since somebody last cleared this

 private:
  Peer& add(int rank);
  bool visit(Peer& peer, Reader& reader);
  void check_link(Peer& peer);

  Routes& routes_;
  Counters& counters_;
  List<Peer> busy_;
  std::vector<std::unique_ptr<Peer>> peers_;
  std::vector<Transport*> transports_;
  std::vector<Peer*> linked_;
  std::vector<Peer*> polled_;  // linked, by a transport that does not tell which links have news
  size_t next_visit_ = 0;
};

}  // namespace tutti::core
