// The sockets of a TCP link that uses other networks than the one on which its ranks dial each other.
//
//   acceptor -> a listener on each network, dialler -> connects and proves itself on each, dialler -> which worked
//
// A rail that cannot be made is left out. With none, the link keeps to the socket on which this was said.
#pragma once

#include <bit>
#include <optional>
#include <vector>

#include "lib/net/channel.h"
#include "lib/net/exchange.h"

namespace tutti::core {

inline constexpr size_t kMostTcpRails = 4;

// The networks of a job's links between machines.
struct TcpRails {
  // This machine's, in the same order on all. No address stands for the network of the link's first socket, and none at
  // all mean that it is the only one.
  std::vector<IpAddress> addresses;
  std::string name;  // "eth1 at 10 Gbit/s"; empty on one machine
  Duration keepalive{};
};

class RailHandshake {
 public:
  RailHandshake(const TcpRails& rails, KeyedSocket first, bool dialled);

  // True once it is over. Throws if the first socket fails.
  bool advance() { return dialled_ ? dial_rails() : accept_rails(); }
  unsigned made() const { return std::popcount(made_); }
  std::string shortfall() const;  // which rails were left out
  // At least one, in the same order at both ends.
  std::vector<Descriptor> take_sockets();

 private:
  struct Offer {
    Key key;
    std::array<IpAddress, kMostTcpRails> listeners;
  };

  Key key_of(size_t rail) const;
  bool dial_rails();
  bool accept_rails();

  const TcpRails& rails_;
  Descriptor first_;
  SealedExchange exchange_;
  const bool dialled_;
  std::optional<Offer> offer_;
  Time deadline_{};
  std::array<std::optional<Acceptor>, kMostTcpRails> acceptors_;
  std::array<std::optional<Channel>, kMostTcpRails> channels_;
  uint32_t made_ = 0;  // a bit for each rail
};

}  // namespace tutti::core
