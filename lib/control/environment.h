// The clock and the network that the control plane's rules are handed. Sockets are one such, and a simulator another.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "lib/base/clock.h"
#include "lib/control/messages.h"

namespace tutti::core {

// What this host's kernel knows of its connections to one peer. A stopped process's kernel still answers.
struct Evidence {
  Time heard{};                      // the last byte or acknowledgement
  std::optional<Time> unanswered{};  // since when something has awaited an acknowledgement
  Duration round_trip{};
};

class Environment {
 public:
  // Stands still while this process is suspended.
  virtual Time now() const = 0;

  // Once and in order, for as long as both ranks live. It dials if need be, unless the peer is gone.
  virtual void transmit(int peer, const message::Any& message) = 0;
  // Behind what has been sent, or not at all if the connection is not ready.
  virtual void offer(int peer, const message::Gossip& gossip) = 0;
  // Opens a new TCP connection and no more, so that no earlier loss delays it. Success is Membership::heard().
  virtual void probe(int peer) = 0;
  // The peers with a connection, or with one being made.
  virtual std::vector<int> connected() const = 0;

  // To the rest of this rank: a Death, a Revoke, a Goodbye, or the Decision that ends a wait to shrink.
  virtual void report(int peer, message::Any news) = 0;
  virtual void warn(const std::string& text) = 0;

 protected:
  ~Environment() = default;
};

}  // namespace tutti::core
