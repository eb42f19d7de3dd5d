// A connection whose ends have proved that they hold the same key, and which then carries frames. It never blocks.
//
//   dialler -> greeting, acceptor -> greeting, dialler -> proof, acceptor -> proof
//
// A proof covers both greetings, each with a fresh nonce, and the prover's role. Nothing is read beyond the proof until
// frames are asked for, so the socket can be handed on to a link. The handshake is the same in every release, so that
// ranks of different releases get far enough to say so.
#pragma once

#include <list>
#include <optional>
#include <string>

#include "lib/net/crypto.h"
#include "lib/net/socket.h"

namespace tutti::core {

enum class Purpose : uint32_t { rendezvous, control, link };

struct Identity {
  Purpose purpose;
  int32_t rank, size;
};

// What is left of an open channel for a user with a framing of its own.
struct KeyedSocket {
  Descriptor descriptor;
  SessionKeys keys{};
};

class Channel {
 public:
  Channel(Descriptor socket, const Key& key, Identity mine, bool dialled, size_t longest_frame);

  bool open() const { return state_ == State::open; }
  bool closed() const { return state_ == State::closed; }
  bool greeted() const { return state_ == State::proof || open(); }
  bool dialled() const { return dialled_; }
  bool proved() const { return proved_; }  // this end has given its proof, so frames may follow
  int error() const { return error_; }     // why it closed: an errno, or 0 at the end of the stream
  const Identity& peer() const { return theirs_.identity; }
  const Descriptor& socket() const { return socket_; }
  pollfd interest() const;

  // Writes what is queued, and advances the handshake.
  void pump();
  void send(std::string_view frame);
  bool flushed() const { return out_.empty(); }
  std::optional<std::string> receive();
  void close(int error);
  KeyedSocket release() && { return {std::move(socket_)}; }

 private:
  enum class State { greeting, proof, open, closed };
  struct Greeting {
    std::array<char, 4> magic;
    Identity identity;
    Key nonce;
  };

  bool fill(size_t bytes);
  void write();
  std::string statement(bool by_dialler) const;

  Descriptor socket_;
  Key key_;
  Greeting mine_, theirs_{};
  bool dialled_, proved_ = false;
  size_t longest_frame_;
  State state_ = State::greeting;
  int error_ = 0;
  std::string in_, out_;
};

// A listener with the callers that have not yet proved themselves. Strangers are dropped, and delay nobody.
class Acceptor {
 public:
  Acceptor(Descriptor listener, const Key& key, Identity mine, size_t longest_frame);

  void add_interests(std::vector<pollfd>& descriptors) const;
  // The callers that have been admitted since the last time. Throws if descriptors have run out.
  std::list<Channel> admit();
  bool has_callers() const { return !callers_.empty(); }
  int turned_away() const { return turned_away_; }  // callers that held another key

 private:
  bool accept(Time now);
  bool evict(Time now, Duration least_age);
  void keep_spare();

  Descriptor listener_;
  Descriptor spare_;  // given up to find out who calls when the process has no other
  Key key_;
  Identity mine_;
  size_t longest_frame_;
  std::list<std::pair<Time, Channel>> callers_;
  int turned_away_ = 0;
};

}  // namespace tutti::core
