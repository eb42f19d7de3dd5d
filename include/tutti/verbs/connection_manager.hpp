// Connects an RC queue pair by IP address through librdmacm, on InfiniBand and RoCE. The queue pair stays the caller's,
// with its own device, domain and queues; the connection manager supplies the route. Nothing here blocks.
#pragma once

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <tutti/verbs/queue_pair.hpp>

namespace tutti::verbs {

// An IPv4 or IPv6 address and a port, as plain data. The default is no address.
class SocketAddress {
 public:
  SocketAddress() = default;
  explicit SocketAddress(const sockaddr& address) {
    std::memcpy(&storage_, &address, address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
  }
  SocketAddress(const std::string& host, uint16_t port) {
    addrinfo* found = nullptr;
    if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), nullptr, &found) != 0)
      throw Error(EADDRNOTAVAIL, "resolve " + host);
    const detail::Owned<addrinfo, freeaddrinfo> list(found);
    *this = SocketAddress(*list->ai_addr);
  }
  // The address that a RoCE GID stands for, with no port.
  explicit SocketAddress(const Gid& gid) {
    if (gid.ipv4()) {
      sockaddr_in address{};
      address.sin_family = AF_INET;
      std::memcpy(&address.sin_addr, &gid.bytes[12], sizeof address.sin_addr);
      std::memcpy(&storage_, &address, sizeof address);
    } else {
      storage_.sin6_family = AF_INET6;
      std::memcpy(&storage_.sin6_addr, gid.bytes.data(), gid.bytes.size());
      if (gid.link_local()) storage_.sin6_scope_id = gid.interface;
    }
  }

  explicit operator bool() const { return storage_.sin6_family != AF_UNSPEC; }
  sockaddr* raw() { return *this ? reinterpret_cast<sockaddr*>(&storage_) : nullptr; }
  // A peer's link-local address means something only on one of this host's interfaces: that of `local`.
  void scope_like(const SocketAddress& local) { storage_.sin6_scope_id = local.storage_.sin6_scope_id; }

  std::string text() const {
    std::array<char, NI_MAXHOST> host{};
    getnameinfo(reinterpret_cast<const sockaddr*>(&storage_), sizeof storage_, host.data(), host.size(), nullptr, 0,
                NI_NUMERICHOST);
    return std::string(host.data()) + " port " + std::to_string(ntohs(storage_.sin6_port));
  }

 private:
  sockaddr_in6 storage_{};  // family and port lie at the same place in sockaddr_in
};

// One end of one connection. Keep it while the queue pair is in use, and destroy it afterwards.
class Connector {
 public:
  // Waits for one peer. With a port of 0, see local_address().
  static Connector listen(SocketAddress local, const ConnectionOptions& options = {}) {
    Connector connector(options);
    connector.listener_ = connector.make_id();
    if (const int result = rdma_bind_addr(connector.listener_.get(), local.raw()), code = errno; result != 0)
      throw Error(code, "bind rdma_cm to " + local.text());
    detail::check(rdma_listen(connector.listener_.get(), 8), "listen with rdma_cm");
    return connector;
  }
  static Connector dial(const SocketAddress& local, const SocketAddress& remote, const ConnectionOptions& options = {},
                        uint8_t traffic_class = 0) {
    Connector connector(options);
    connector.local_ = local;
    connector.remote_ = remote;
    connector.traffic_class_ = traffic_class;
    connector.resolve();
    return connector;
  }

  SocketAddress local_address() const { return SocketAddress(*rdma_get_local_addr(known_id())); }
  // Whether the address lies on this port of this device.
  bool on(const ibv_context* device, uint8_t port) const {
    const rdma_cm_id* id = known_id();
    return id->verbs && id->port_num == port && std::string_view(id->verbs->device->name) == device->device->name;
  }
  // Makes a listener turn away every queue pair but this one.
  void expect(uint32_t queue_pair) { expected_ = queue_pair; }
  // Lowers the MTU of the route. Both ends must give the same.
  void limit_mtu(uint16_t bytes) { mtu_ = static_cast<ibv_mtu>(std::countr_zero(bytes) - 7); }

  // Readable when advance() has work.
  int descriptor() const { return channel_->fd; }
  // Whether the queue pair is ready to send. At a listener this comes before the peer's confirmation.
  bool ready() const { return ready_; }
  bool disconnected() const { return disconnected_; }

  // Handles the events so far, for a queue pair that was initialized on `port`. True once both ends are connected.
  bool advance(const QueuePair& pair, uint8_t port) {
    for (rdma_cm_event* borrowed = nullptr; rdma_get_cm_event(channel_.get(), &borrowed) == 0;) {
      const rdma_cm_event event = *borrowed;
      rdma_ack_cm_event(borrowed);
      handle(event, pair, port);
    }
    return established_;
  }

 private:
  using Id = detail::Owned<rdma_cm_id, rdma_destroy_id>;
  static constexpr int kResolveMilliseconds = 5000, kAttempts = 8;
  static constexpr int kNoListener = 8, kStaleConnection = 10;  // reasons for a rejection

  explicit Connector(const ConnectionOptions& options)
      : channel_(detail::made(rdma_create_event_channel(), "open rdma_cm (is the rdma_ucm module loaded?)")),
        options_(options) {
    detail::never_block(descriptor());
  }

  rdma_cm_id* known_id() const { return id_ ? id_.get() : listener_.get(); }

  Id make_id() const {
    rdma_cm_id* id = nullptr;
    detail::check(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP), "create an rdma_cm identifier");
    return Id(id);
  }

  void resolve() {
    id_ = make_id();
    if (traffic_class_ != 0)
      detail::check(rdma_set_option(id_.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &traffic_class_, 1),
                    "set the traffic class");
    if (const int result = rdma_resolve_addr(id_.get(), local_.raw(), remote_.raw(), kResolveMilliseconds),
        code = errno;
        result != 0)
      throw Error(code, "resolve " + remote_.text() + " with rdma_cm");
  }

  void handle(const rdma_cm_event& event, const QueuePair& pair, uint8_t port) {
    rdma_conn_param parameters{};
    parameters.responder_resources = parameters.initiator_depth = options_.reads_in_flight;
    parameters.retry_count = options_.retries;
    parameters.rnr_retry_count = options_.not_ready_retries;
    parameters.srq = pair.raw()->srq != nullptr;
    parameters.qp_num = pair.number();
    switch (event.event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        require_port(pair, port);
        return detail::check(rdma_resolve_route(id_.get(), kResolveMilliseconds), "resolve a route with rdma_cm");
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return detail::check(rdma_connect(id_.get(), &parameters), "connect with rdma_cm");
      case RDMA_CM_EVENT_CONNECT_REQUEST: {
        Id caller(event.id);
        if (id_ || (expected_ && *expected_ != event.param.conn.qp_num)) {
          rdma_reject(caller.get(), nullptr, 0);
          return;
        }
        id_ = std::move(caller);
        require_port(pair, port);
        make_ready(pair);
        return detail::check(rdma_accept(id_.get(), &parameters), "accept with rdma_cm");
      }
      case RDMA_CM_EVENT_CONNECT_RESPONSE:
        make_ready(pair);
        detail::check(rdma_establish(id_.get()), "confirm a connection with rdma_cm");
        [[fallthrough]];
      case RDMA_CM_EVENT_ESTABLISHED: established_ = true; return;
      case RDMA_CM_EVENT_DISCONNECTED: disconnected_ = true; return;
      case RDMA_CM_EVENT_TIMEWAIT_EXIT:
      case RDMA_CM_EVENT_ADDR_CHANGE: return;
      case RDMA_CM_EVENT_REJECTED:
        if (remote_ && (event.status == kNoListener || event.status == kStaleConnection) && ++attempts_ < kAttempts)
          return resolve();
        throw Error(ECONNREFUSED, "connect with rdma_cm (rejected for reason " + std::to_string(event.status) + ")");
      default:
        throw Error(event.status < 0 ? -event.status : ENETUNREACH,
                    std::string("connect with rdma_cm (") + rdma_event_str(event.event) + ")");
    }
  }

  void require_port(const QueuePair& pair, uint8_t port) const {
    if (!on(pair.raw()->context, port))
      throw Error(ENETUNREACH, "use " + local_address().text() + ", which is not an address of " +
                                   pair.raw()->context->device->name + ":" + std::to_string(port));
  }

  void make_ready(const QueuePair& pair) {
    for (const auto state : {QueuePairState::init, QueuePairState::ready_to_receive, QueuePairState::ready_to_send}) {
      ibv_qp_attr attributes{};
      attributes.qp_state = static_cast<ibv_qp_state>(state);
      int mask = 0;
      detail::check(rdma_init_qp_attr(id_.get(), &attributes, &mask), "get a route from rdma_cm");
      // Each counts only in the step whose mask names it. The manager's own timer for a missing receive is 655 ms.
      attributes.qp_access_flags = options_.access.raw();
      attributes.path_mtu = std::min(attributes.path_mtu, mtu_);
      attributes.min_rnr_timer = options_.not_ready_timer;
      attributes.timeout = options_.timeout;
      pair.modify(state, attributes, mask);
    }
    ready_ = true;
  }

  detail::Owned<rdma_event_channel, rdma_destroy_event_channel> channel_;
  Id listener_, id_;
  ConnectionOptions options_;
  SocketAddress local_, remote_;
  std::optional<uint32_t> expected_;
  ibv_mtu mtu_ = IBV_MTU_4096;
  uint8_t traffic_class_ = 0;
  int attempts_ = 0;
  bool ready_ = false, established_ = false, disconnected_ = false;
};

}  // namespace tutti::verbs
