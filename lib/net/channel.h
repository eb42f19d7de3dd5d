// A connection whose ends have proved that they hold the same key, and which then carries encrypted frames. It never
// blocks.
//
//   dialler -> greeting, acceptor -> greeting, dialler -> proof, acceptor -> proof, or zeros to refuse
//
// The proofs and the connection's own keys follow from both greetings, so whoever relays a handshake gains nothing. At
// a rendezvous, whose key may stand for a password, they come from CPace. Elsewhere the key is a job's, and random, and
// they come from it and two nonces, as with TLS's pre-shared keys, which takes a tenth of the time.
//
// Nothing is read beyond the proof until frames are asked for, so the socket can be handed on to a link. The handshake
// and the frames are to stay the same in later releases, so that ranks of different ones get far enough to say so.
#pragma once

#include <list>
#include <optional>
#include <string>

#include "lib/net/cipher.h"
#include "lib/net/key_exchange.h"
#include "lib/net/socket.h"

namespace tutti::core {

enum class Purpose : uint32_t { rendezvous, control, link };

struct Identity {
  Purpose purpose;
  int32_t rank, size;
  uint32_t job = 0;  // a public mark, unless 0, by which ranks of one job know that they hold different keys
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
  // Why it closed: an errno, or 0 at the end of the stream. EKEYREJECTED is another key. A damaged frame is
  // ECONNABORTED, and the other end then sees a reset.
  int error() const { return error_; }
  const Identity& peer() const { return theirs_.identity; }
  const Descriptor& socket() const { return socket_; }
  pollfd interest() const;

  // Writes what is queued, and advances the handshake.
  void pump();
  void send(std::string_view frame);
  bool flushed() const { return out_.empty(); }
  std::optional<std::string> receive();
  void close(int error);
  KeyedSocket release() && { return {std::move(socket_), derive(keys_, "released")}; }

 private:
  enum class State { greeting, proof, open, closed };
  struct Greeting {
    std::array<char, 4> magic;
    Identity identity;
    Key nonce;
    Key share;  // of CPace
  };

  bool fill(size_t bytes);
  void write();
  void greet();
  bool agree();
  void give_proof();
  bool fill_and_open(size_t bytes);

  Descriptor socket_;
  Key key_;
  Greeting mine_, theirs_{};
  std::optional<Cpace> cpace_;
  SessionKeys keys_{};
  std::optional<CipherPair> ciphers_;
  std::optional<uint32_t> length_;  // of the frame that is arriving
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
  // The last of those that bore this job's mark. Anybody could, so it proves nothing.
  const std::optional<Identity>& lookalike() const { return lookalike_; }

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
  std::optional<Identity> lookalike_;
};

}  // namespace tutti::core
