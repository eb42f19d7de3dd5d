// One end of a reliable connection with everything it needs, for programs that want to start at the first request.
#pragma once

#include <sys/socket.h>

#include <thread>
#include <tutti/verbs/connection_manager.hpp>

namespace tutti::verbs {

// Sends `mine` over a connected stream socket and returns the peer's.
template <class Record>
requires std::is_trivially_copyable_v<Record> Record exchange(int socket, const Record& mine, Deadline deadline) {
  Record theirs = mine;
  size_t sent = 0, received = 0;
  const auto count = [](ssize_t moved, size_t& total) {
    if (moved > 0) total += moved;
    if (moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR))
      throw Error(moved == 0 ? ECONNRESET : errno, "exchange addresses with the peer");
  };
  while (sent < sizeof mine || received < sizeof theirs) {
    const bool sending = sent < sizeof mine, receiving = received < sizeof theirs;
    if (!detail::await(socket, (sending ? POLLOUT : 0) | (receiving ? POLLIN : 0), deadline))
      throw Error(ETIMEDOUT, "exchange addresses with the peer");
    const auto* from = reinterpret_cast<const char*>(&mine) + sent;
    auto* into = reinterpret_cast<char*>(&theirs) + received;
    if (sending) count(send(socket, from, sizeof mine - sent, MSG_DONTWAIT | MSG_NOSIGNAL), sent);
    if (receiving) count(recv(socket, into, sizeof theirs - received, MSG_DONTWAIT), received);
  }
  return theirs;
}

struct EndpointOptions {
  std::string device;  // empty for the first that has this port active
  uint8_t port = 1;
  QueuePairOptions queue_pair;
  ConnectionOptions connection;
  std::chrono::milliseconds patience = std::chrono::seconds(30);  // of every wait
};

// Receives can be posted from the start, and sends once one of the three ways to connect has returned.
class Endpoint {
 public:
  explicit Endpoint(EndpointOptions options = {})
      : options_(std::move(options)),
        device_(choose_device(options_)),
        domain_(device_),
        channel_(device_),
        completions_(device_, static_cast<int>(options_.queue_pair.send_depth + options_.queue_pair.receive_depth),
                     &channel_),
        pair_(domain_, completions_, completions_, options_.queue_pair) {
    pair_.initialize(options_.port, options_.connection);
  }
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  const Device& device() const { return device_; }
  const ProtectionDomain& domain() const { return domain_; }
  const CompletionQueue& completions() const { return completions_; }
  const QueuePair& queue_pair() const { return pair_; }

  // Over a connected stream socket, at whose other end the peer calls the same. The socket stays the caller's.
  void connect(int socket) {
    struct Greeting {
      PortAddress port;
      QueuePairAddress pair;
    };
    const Greeting mine{device_.address(options_.port), pair_.address()};
    const Greeting theirs = exchange(socket, mine, deadline());
    const auto path = find_path(mine.port, theirs.port);
    if (!path) throw Error(ENETUNREACH, "find a link layer and a kind of GID in common with the peer");
    pair_.connect(*path, theirs.pair, options_.connection);
    exchange(socket, char{}, deadline());
  }

  // Through librdmacm: one end accepts from a Connector::listen(), and the other dials its address.
  void accept(Connector listener) { establish(std::move(listener)); }
  // Keeps trying while nobody listens, so the ends may start in either order.
  void dial(const SocketAddress& remote) {
    for (const Deadline end = deadline();; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
      try {
        return establish(Connector::dial({}, remote, options_.connection));
      } catch (const Error& error) {
        if (error.code().value() != ECONNREFUSED || std::chrono::steady_clock::now() >= end) throw;
      }
    }
  }

  // The next completion, failed or not. Sleeps until there is one.
  Completion wait() const {
    const Deadline end = deadline();
    for (bool armed = false;; armed = !armed) {
      Completion completion;
      const Polled polled = completions_.poll({&completion, 1});
      if (!polled.empty()) return completion;
      if (polled.failed || (!armed && !completions_.arm())) throw Error(EIO, "poll a completion queue");
      if (armed && !channel_.wait(end)) throw Error(ETIMEDOUT, "get a completion");
    }
  }

 private:
  static Device choose_device(const EndpointOptions& options) {
    if (!options.device.empty()) return Device(options.device);
    for (ibv_device* entry : DeviceList()) {
      Device device(entry);
      if (options.port <= device.attributes().phys_port_cnt && device.port(options.port).state() == PortState::active)
        return device;
    }
    throw Error(ENODEV, "find an RDMA device with an active port");
  }

  Deadline deadline() const { return std::chrono::steady_clock::now() + options_.patience; }

  void establish(Connector connector) {
    const Deadline end = deadline();
    while (!connector.advance(pair_, options_.port))
      if (!detail::await(connector.descriptor(), POLLIN, end)) throw Error(ETIMEDOUT, "connect with rdma_cm");
    connector_ = std::move(connector);
  }

  EndpointOptions options_;
  Device device_;
  ProtectionDomain domain_;
  CompletionChannel channel_;
  CompletionQueue completions_;
  std::optional<Connector> connector_;
  QueuePair pair_;
};

}  // namespace tutti::verbs
