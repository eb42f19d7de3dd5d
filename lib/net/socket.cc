#include "lib/net/socket.h"

#include <linux/tcp.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

// Opens a socket and prepares it, keeping errno if that fails.
template <class Prepare>
Descriptor open_socket(const Address& address, Prepare prepare) {
  Descriptor result([&] { return socket(address.data()->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!result) return result;
  if (!address.local()) {
    set_option(result, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(result, SOL_SOCKET, SO_REUSEADDR, 1);
  }
  if (prepare(result)) return result;
  const int code = errno;
  result = {};
  errno = code;
  return result;
}

IpAddress ask(const Descriptor& socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  return query(socket.get(), address, &size) == 0 ? IpAddress::from(address) : IpAddress{};
}

tcp_info state_of(const Descriptor& socket) {
  tcp_info state{};
  socklen_t size = sizeof state;
  getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &state, &size);
  return state;
}

Duration silence_in(const tcp_info& state) {
  return std::min(state.tcpi_last_ack_recv, state.tcpi_last_data_recv) * 1ms;
}

}  // namespace

IpAddress IpAddress::from(const sockaddr* address) {
  IpAddress ip;
  if (address && address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    ip = {AF_INET, ntohs(v4->sin_port)};
    std::memcpy(ip.bytes.data(), &v4->sin_addr, 4);
  } else if (address && address->sa_family == AF_INET6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
    const bool mapped = IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr);
    ip = {static_cast<sa_family_t>(mapped ? AF_INET : AF_INET6), ntohs(v6->sin6_port), v6->sin6_scope_id};
    std::memcpy(ip.bytes.data(), v6->sin6_addr.s6_addr + (mapped ? 12 : 0), mapped ? 4 : 16);
  }
  return ip;
}

bool IpAddress::loopback() const {
  return family == AF_INET ? bytes[0] == 127 : std::memcmp(bytes.data(), &in6addr_loopback, bytes.size()) == 0;
}

std::string IpAddress::text() const {
  const std::string whole = Address(*this).text();
  return whole.substr(0, whole.rfind(':'));
}

Address::Address(const IpAddress& ip) {
  if (ip.family == AF_INET) {
    sockaddr_in v4{AF_INET, htons(ip.port)};
    std::memcpy(&v4.sin_addr, ip.bytes.data(), 4);
    std::memcpy(&storage_, &v4, size_ = sizeof v4);
  } else {
    sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(ip.port), .sin6_scope_id = ip.scope};
    std::memcpy(&v6.sin6_addr, ip.bytes.data(), 16);
    std::memcpy(&storage_, &v6, size_ = sizeof v6);
  }
}

Address::Address(const std::string& abstract_name) {
  sockaddr_un unix_address{AF_UNIX};
  const size_t length = abstract_name.copy(unix_address.sun_path + 1, sizeof unix_address.sun_path - 2);
  std::memcpy(&storage_, &unix_address, size_ = offsetof(sockaddr_un, sun_path) + 1 + length);
}

std::string Address::text() const {
  if (local()) return core::text("@", reinterpret_cast<const sockaddr_un*>(&storage_)->sun_path + 1);
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(data(), size_, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST);
  const bool v6 = storage_.ss_family == AF_INET6;
  return core::text(v6 ? "[" : "", host.data(), v6 ? "]:" : ":", IpAddress::from(data()).port);
}

Descriptor listen_at(const Address& address) {
  return open_socket(address, [&](const Descriptor& socket) {
    if (address.data()->sa_family == AF_INET6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    return bind(socket.get(), address.data(), address.size()) == 0 && listen(socket.get(), SOMAXCONN) == 0;
  });
}

Descriptor listen_anywhere(uint16_t port) {
  Descriptor listener = listen_at(Address(IpAddress{AF_INET6, port}));
  return listener || errno == EADDRINUSE ? std::move(listener) : listen_at(Address(IpAddress{AF_INET, port}));
}

Descriptor dial(const Address& address) {
  return open_socket(address, [&](const Descriptor& socket) {
    return connect(socket.get(), address.data(), address.size()) == 0 || errno == EINPROGRESS;
  });
}

Descriptor accept_from(const Descriptor& listener) {
  return Descriptor([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

Descriptor first_to_answer(std::span<const IpAddress> addresses, Duration longest) {
  constexpr Duration kHeadStart = 250ms;
  std::vector<Descriptor> sockets;
  for (const IpAddress& address : addresses)
    if (Descriptor socket = address ? dial(Address(address)) : Descriptor()) sockets.push_back(std::move(socket));
  for (Time end = Clock::now() + longest;;) {
    std::vector<pollfd> pending;
    Descriptor* best = nullptr;
    for (Descriptor& socket : sockets) {
      pollfd state{socket.get(), POLLOUT};
      if (poll(&state, 1, 0) <= 0) pending.push_back(state);
      if (state.revents != POLLOUT) continue;
      best = &socket;
      end = std::min(end, Clock::now() + kHeadStart);
      break;
    }
    if (pending.empty() || Clock::now() >= end) return best ? std::move(*best) : Descriptor();
    wait_for(pending, end - Clock::now());
  }
}

IpAddress source_for(const IpAddress& destination) {
  const Address address(destination);
  const Descriptor datagrams([&] { return socket(destination.family, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  return connect(datagrams.get(), address.data(), address.size()) == 0 ? local_address(datagrams) : IpAddress{};
}

IpAddress local_address(const Descriptor& socket) { return ask(socket, getsockname); }
IpAddress remote_address(const Descriptor& socket) { return ask(socket, getpeername); }

int pending_error(const Descriptor& socket) {
  int code = 0;
  socklen_t size = sizeof code;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &size);
  return code;
}

uid_t user_at(const Descriptor& socket) {
  ucred other{};
  socklen_t size = sizeof other;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 ? other.uid : -1;
}

bool same_user(const Descriptor& socket) { return local_address(socket) || user_at(socket) == geteuid(); }

bool in_this_network(int inherited) {
  const auto network_of = [](int socket) {
    constexpr int kNetnsCookie = 71;  // SO_NETNS_COOKIE, which older headers lack
    uint64_t cookie = 0;
    socklen_t size = sizeof cookie;
    return getsockopt(socket, SOL_SOCKET, kNetnsCookie, &cookie, &size) == 0 ? cookie : 0;
  };
  const Descriptor fresh([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); });
  const uint64_t ours = network_of(fresh.get()), theirs = network_of(inherited);
  return !ours || !theirs || ours == theirs;
}

void probe_while_idle(const Descriptor& socket, Duration idle) {
  constexpr int kMostProbes = 127;  // that the kernel allows
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(std::max<Duration>(idle, 1s) / 1s));
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, kMostProbes);
}

void keep_alive(const Descriptor& socket, Duration silence) {
  if (silence == kForever) return;
  probe_while_idle(socket, std::min<Duration>(silence / 2, 5s));
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(silence / 1ms));
}

void reset_on_close(const Descriptor& socket) {
  const linger none{1, 0};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

bool has_unsent_output(const Descriptor& socket) { return state_of(socket).tcpi_notsent_bytes > 0; }

TcpState tcp_state(const Descriptor& socket) {
  const tcp_info state = state_of(socket);
  // Output that cannot leave, as when the port is down, is unsent though the peer has room for it.
  const bool held_up = state.tcpi_notsent_bytes > 0 && state.tcpi_snd_wnd > 0;
  return {bool(remote_address(socket)), state.tcpi_unacked > 0 || state.tcpi_probes > 0 || held_up,
          std::max(state.tcpi_retransmits, held_up ? state.tcpi_backoff : uint8_t{0}), silence_in(state),
          state.tcpi_rtt * 1us};
}

DeliveryRate delivery_rate(const Descriptor& socket) {
  const tcp_info state = state_of(socket);
  return {state.tcpi_delivery_rate, state.tcpi_delivery_rate_app_limited != 0};
}

bool has_lost_its_peer(const Descriptor& socket, Duration silence) {
  constexpr int kTries = 3;  // an idle connection has been silent too, and may then lose a packet
  const tcp_info state = state_of(socket);
  return !remote_address(socket) ||
         (std::max(state.tcpi_retransmits, state.tcpi_probes) >= kTries && silence_in(state) > silence);
}

uint64_t bytes_exchanged(const Descriptor& socket) {
  const tcp_info state = state_of(socket);
  return state.tcpi_bytes_acked + state.tcpi_bytes_received;
}

Duration least_round_trip(const Descriptor& socket) {
  const uint32_t microseconds = state_of(socket).tcpi_min_rtt;
  return microseconds == UINT32_MAX ? 0us : microseconds * 1us;
}

void wait_for(std::span<pollfd> descriptors, Duration longest) {
  longest = std::max(longest, Duration(0));
  const timespec limit{longest / 1s, (longest % 1s).count()};
  ppoll(descriptors.data(), descriptors.size(), &limit, nullptr);
}

}  // namespace tutti::core
