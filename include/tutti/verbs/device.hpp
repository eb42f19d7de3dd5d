// Devices, their ports and GID tables, and protection domains.
#pragma once

#include <ifaddrs.h>
#include <net/if.h>

#include <bit>
#include <string_view>
#include <tutti/verbs/address.hpp>
#include <tutti/verbs/event.hpp>

namespace tutti::verbs {

// The machine's devices. Empty where the kernel has no RDMA.
class DeviceList {
 public:
  DeviceList() : list_(ibv_get_device_list(&count_)) {
    if (!list_ && errno != ENOSYS) detail::check(-1, "list RDMA devices");
  }
  ibv_device** begin() const { return list_.get(); }
  ibv_device** end() const { return list_ ? list_.get() + count_ : nullptr; }
  bool empty() const { return begin() == end(); }

  // With an empty name, the first.
  ibv_device* find(std::string_view name) const {
    std::string names;
    for (ibv_device* device : *this) {
      if (name.empty() || name == device->name) return device;
      names.append(" ").append(device->name);
    }
    throw Error(ENODEV, empty() ? "find any RDMA device" : "find " + std::string(name) + " among" + names);
  }

 private:
  int count_ = 0;
  detail::Owned<ibv_device*, ibv_free_device_list> list_;
};

class Port {
 public:
  explicit Port(const ibv_port_attr& raw) : raw_(raw) {}
  const ibv_port_attr& raw() const { return raw_; }

  PortState state() const { return from_raw<PortState>(raw_.state); }
  LinkLayer link_layer() const {
    return raw_.link_layer == IBV_LINK_LAYER_ETHERNET ? LinkLayer::ethernet : LinkLayer::infiniband;
  }
  uint16_t mtu() const { return static_cast<uint16_t>(128 << raw_.active_mtu); }
  uint16_t lid() const { return raw_.lid; }
  uint32_t max_message_bytes() const { return raw_.max_msg_sz; }
  // The nominal rate of all lanes together, or 0 if the device reports a width or speed that is not known here.
  uint32_t megabits_per_second() const {
    constexpr std::array<uint32_t, 9> kLanes{1, 4, 8, 12, 2};
    constexpr std::array<uint32_t, 9> kSpeed{2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
    return kLanes[std::countr_zero(raw_.active_width)] * kSpeed[std::countr_zero(raw_.active_speed)];
  }

 private:
  ibv_port_attr raw_;
};

namespace detail {

// From the netmask of the interface that has this address; else the customary /24 or /64.
inline uint8_t prefix_bits(const Gid& gid, const ifaddrs* interfaces) {
  const size_t skipped = gid.ipv4() ? 12 : 0;
  const size_t start = gid.ipv4() ? offsetof(sockaddr_in, sin_addr) : offsetof(sockaddr_in6, sin6_addr);
  const auto bytes = [&](const sockaddr* address) {
    return std::span(reinterpret_cast<const uint8_t*>(address) + start, gid.bytes.size() - skipped);
  };
  for (const ifaddrs* at = interfaces; at; at = at->ifa_next) {
    if (!at->ifa_addr || !at->ifa_netmask || at->ifa_addr->sa_family != (gid.ipv4() ? AF_INET : AF_INET6)) continue;
    if (std::memcmp(bytes(at->ifa_addr).data(), &gid.bytes[skipped], gid.bytes.size() - skipped) != 0) continue;
    size_t bits = 8 * skipped;
    for (const uint8_t byte : bytes(at->ifa_netmask)) bits += std::popcount(byte);
    return static_cast<uint8_t>(bits);
  }
  return gid.ipv4() ? 120 : 64;
}

}  // namespace detail

class Device {
 public:
  explicit Device(ibv_device* device) : context_(ibv_open_device(device)) {
    if (const int code = errno; !context_) throw Error(code, std::string("open ") + device->name);
    detail::never_block(context_->async_fd);
  }
  explicit Device(std::string_view name = {}) : Device(DeviceList().find(name)) {}

  ibv_context* raw() const { return context_.get(); }
  std::string name() const { return context_->device->name; }

  ibv_device_attr attributes() const {
    ibv_device_attr attributes{};
    detail::check(ibv_query_device(raw(), &attributes), "query a device");
    return attributes;
  }

  // Whether both ends of an RC write may lie in a region with Access::on_demand.
  bool writes_on_demand() const {
    constexpr uint32_t kBothEnds = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_WRITE;
    ibv_device_attr_ex attributes{};
    return ibv_query_device_ex(raw(), nullptr, &attributes) == 0 &&
           attributes.odp_caps.general_caps & IBV_ODP_SUPPORT &&
           (attributes.odp_caps.per_transport_caps.rc_odp_caps & kBothEnds) == kBothEnds;
  }

  // Ports count from 1.
  Port port(uint8_t number) const {
    ibv_port_attr attributes{};
    detail::check(ibv_query_port(raw(), number, &attributes), "query a port");
    return Port(attributes);
  }

  // The entries that are in use, by index.
  std::vector<Gid> gids(uint8_t number) const {
    ifaddrs* list = nullptr;
    const detail::Owned<ifaddrs, freeifaddrs> interfaces(getifaddrs(&list) == 0 ? list : nullptr);
    const Port state = port(number);
    std::vector<Gid> gids;
    for (int index = 0; index < std::min(state.raw().gid_tbl_len, 256); ++index) {
      ibv_gid_entry entry{};
      // A container sees the GIDs of other network namespaces as errors, and InfiniBand shows a hole as a zero GUID.
      if (ibv_query_gid_ex(raw(), number, index, &entry, 0) != 0) continue;
      if (entry.gid.global.interface_id == 0 && (entry.gid_type == IBV_GID_TYPE_IB || !entry.gid.global.subnet_prefix))
        continue;
      Gid gid{{}, from_raw<GidType>(entry.gid_type), entry.ndev_ifindex, static_cast<uint8_t>(index), 0};
      std::memcpy(gid.bytes.data(), entry.gid.raw, gid.bytes.size());
      gid.prefix_bits = detail::prefix_bits(gid, interfaces.get());
      gids.push_back(gid);
    }
    return gids;
  }

  PortAddress address(uint8_t number) const {
    const Port state = port(number);
    const uint8_t global = (state.raw().flags & IBV_QPF_GRH_REQUIRED) != 0;
    PortAddress address{state.link_layer(), state.mtu(), state.lid(), state.raw().sm_lid, number, global, 0, {}};
    address.offer(gids(number));
    return address;
  }

  // Readable while next_event() has something.
  int event_descriptor() const { return context_->async_fd; }
  // Does not wait.
  std::optional<Event> next_event() const {
    ibv_async_event event{};
    if (ibv_get_async_event(raw(), &event) != 0) return std::nullopt;
    ibv_ack_async_event(&event);
    return Event(event);
  }

 private:
  detail::Owned<ibv_context, ibv_close_device> context_;
};

class ProtectionDomain {
 public:
  explicit ProtectionDomain(const Device& device)
      : domain_(detail::made(ibv_alloc_pd(device.raw()), "allocate a protection domain")) {}
  ibv_pd* raw() const { return domain_.get(); }

 private:
  detail::Owned<ibv_pd, ibv_dealloc_pd> domain_;
};

// Where a datagram goes.
class AddressHandle {
 public:
  AddressHandle(const ProtectionDomain& domain, ibv_ah_attr route)
      : handle_(detail::made(ibv_create_ah(domain.raw(), &route), "create an address handle")) {}
  AddressHandle(const ProtectionDomain& domain, const Path& path) : AddressHandle(domain, path.raw()) {}
  ibv_ah* raw() const { return handle_.get(); }

 private:
  detail::Owned<ibv_ah, ibv_destroy_ah> handle_;
};

// Keeps registered memory working in a process that forks. Call it before any registration. False if it came too late
// on a kernel that needs it.
inline bool prepare_for_fork() { return ibv_is_fork_initialized() != IBV_FORK_DISABLED || ibv_fork_init() == 0; }

}  // namespace tutti::verbs
