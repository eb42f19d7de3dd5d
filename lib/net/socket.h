// Addresses, and stream sockets that do not block.
#pragma once

#include <netinet/in.h>
#include <poll.h>
#include <sys/un.h>

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lib/base/clock.h"
#include "lib/base/descriptor.h"

namespace tutti::core {

// IPv4 or IPv6 with a port, in a form that can be sent to a peer. All zeros is no address.
struct IpAddress {
  sa_family_t family = 0;
  uint16_t port = 0;
  uint32_t scope = 0;
  std::array<uint8_t, 16> bytes{};

  static IpAddress from(const sockaddr* address);
  explicit operator bool() const { return family != 0; }
  bool loopback() const;
  std::string text() const;  // without the port
  IpAddress with_port(uint16_t other) const { return {family, other, scope, bytes}; }
};

class Address {
 public:
  explicit Address(const IpAddress& ip);
  explicit Address(const std::string& abstract_name);  // of a Unix socket that leaves no file

  bool local() const { return storage_.ss_family == AF_UNIX; }
  const sockaddr* data() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  socklen_t size() const { return size_; }
  std::string text() const;

 private:
  sockaddr_storage storage_{};
  socklen_t size_ = 0;
};

// These leave errno set, and the descriptor empty, on failure. A connection may still be under way after dial().
Descriptor listen_at(const Address& address);
Descriptor listen_anywhere(uint16_t port);  // on every address, of both families
Descriptor dial(const Address& address);
Descriptor accept_from(const Descriptor& listener);

// Dials them all at once. Of those that connect at about the same time it keeps the first; empty if none does in time.
Descriptor first_to_answer(std::span<const IpAddress> addresses, Duration longest);

// The address from which this host would send there, or none. Nothing is sent.
IpAddress source_for(const IpAddress& destination);
IpAddress local_address(const Descriptor& socket);
IpAddress remote_address(const Descriptor& socket);
// Once a dialled socket is writable: the errno with which it has failed to connect, or 0.
int pending_error(const Descriptor& socket);
// False for a Unix socket whose other end belongs to another user.
bool same_user(const Descriptor& socket);
// Of the process at the other end; or -1, which is no user.
uid_t user_at(const Descriptor& socket);
// False if an inherited socket was made in another network namespace, which Linux can tell from 5.14 on.
bool in_this_network(int inherited);
// Has the kernel ask the other host of a TCP connection for a sign of life, each second once it has been idle for this
// long. A stopped process's kernel still answers.
void probe_while_idle(const Descriptor& socket, Duration idle);
// Also has it end the connection if that host is silent for this long.
void keep_alive(const Descriptor& socket, Duration silence);
// The other end will see a reset, and not the end of the stream.
void reset_on_close(const Descriptor& socket);
bool has_unsent_output(const Descriptor& socket);  // in the kernel, for TCP

struct TcpState {
  bool established, unanswered;  // data or a probe awaits its acknowledgement
  int retransmissions;           // in a row
  Duration silence, round_trip;
};
TcpState tcp_state(const Descriptor& socket);
// The kernel's latest measure of what a TCP connection carries.
struct DeliveryRate {
  uint64_t bytes_per_second;
  bool sender_limited;
};
DeliveryRate delivery_rate(const Descriptor& socket);
// Whether a TCP connection has ended, or has been trying for this long to reach a host that does not answer. A peer
// that merely does not read still answers.
bool has_lost_its_peer(const Descriptor& socket, Duration silence);
uint64_t bytes_exchanged(const Descriptor& socket);   // received, and sent and acknowledged
Duration least_round_trip(const Descriptor& socket);  // 0 if unknown

// poll(), for which a signal is only an early return.
void wait_for(std::span<pollfd> descriptors, Duration longest);

}  // namespace tutti::core
