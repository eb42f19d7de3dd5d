// How one port reaches another. Each end describes itself in a PortAddress, and find_path() gives both the same choice.
#pragma once

#include <arpa/inet.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <tuple>
#include <tutti/verbs/names.hpp>
#include <vector>

namespace tutti::verbs {

// One entry of a port's GID table.
struct Gid {
  std::array<uint8_t, 16> bytes;
  GidType type;
  uint32_t interface;  // index of the network interface, or 0
  uint8_t index;
  uint8_t prefix_bits;  // how many leading bits name the subnet

  bool ipv4() const {
    constexpr std::array<uint8_t, 12> kMapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    return std::equal(kMapped.begin(), kMapped.end(), bytes.begin());
  }
  bool link_local() const {
    return ipv4() ? bytes[12] == 169 && bytes[13] == 254 : bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
  }
  // Only GIDs of one kind can talk. Lower is better: v2 before v1, routable before link-local, IPv4 before IPv6.
  int kind() const {
    if (type == GidType::infiniband) return 0;
    return 1 + (type == GidType::roce_v2 ? 0 : 4) + (link_local() ? 2 : 0) + (ipv4() ? 0 : 1);
  }
  bool same_subnet(const Gid& other) const {
    const int bits = std::min<int>(std::max(prefix_bits, other.prefix_bits), 128);
    for (int bit = 0; bit < bits; ++bit)
      if ((bytes[bit / 8] ^ other.bytes[bit / 8]) & (0x80 >> bit % 8)) return false;
    return true;
  }
  // "GID 3 (RoCE v2, 192.0.2.1)"
  std::string text() const {
    std::array<char, INET6_ADDRSTRLEN> address{};
    inet_ntop(ipv4() ? AF_INET : AF_INET6, &bytes[ipv4() ? 12 : 0], address.data(), address.size());
    return "GID " + std::to_string(index) + " (" + name(type) + ", " + address.data() + ")";
  }
};

// Plain data, to be sent to a peer of the same byte order.
struct PortAddress {
  static constexpr size_t kMaxGids = 8;

  LinkLayer link_layer;
  uint16_t mtu;  // in bytes
  uint16_t lid, manager_lid;
  uint8_t port;
  uint8_t needs_global_route;
  uint8_t gid_count;
  std::array<Gid, kMaxGids> gid_table;

  std::span<const Gid> gids() const { return {gid_table.data(), std::min<size_t>(gid_count, kMaxGids)}; }

  // Keeps as many as fit, taking from each kind in turn so that no kind is crowded out.
  void offer(std::span<const Gid> candidates) {
    std::vector<std::tuple<int, int, size_t>> order;
    for (size_t at = 0; at < candidates.size(); ++at) {
      const int kind = candidates[at].kind();
      const auto earlier = std::count_if(order.begin(), order.end(), [&](auto& e) { return std::get<1>(e) == kind; });
      order.emplace_back(static_cast<int>(earlier), kind, at);
    }
    std::sort(order.begin(), order.end());
    gid_count = static_cast<uint8_t>(std::min(order.size(), kMaxGids));
    for (size_t at = 0; at < gid_count; ++at) gid_table[at] = candidates[std::get<2>(order[at])];
  }
};

struct Path {
  Gid source, destination;
  uint16_t destination_lid;
  uint16_t mtu;
  uint8_t port;
  bool global;       // packets carry a global route header
  bool same_subnet;  // known to need no router
  uint8_t traffic_class = 0, service_level = 0;
  uint32_t flow_label = 0;  // on RoCE v2 it gives the UDP source port, by which routers choose among paths

  ibv_ah_attr raw() const {
    ibv_ah_attr route{};
    route.dlid = destination_lid;
    route.sl = service_level;
    route.port_num = port;
    route.is_global = global;
    if (global) {
      std::memcpy(route.grh.dgid.raw, destination.bytes.data(), destination.bytes.size());
      route.grh.sgid_index = source.index;
      route.grh.hop_limit = 255;
      route.grh.traffic_class = traffic_class;
      route.grh.flow_label = flow_label;
    }
    return route;
  }
};

// Nothing if the ports differ in link layer or have no kind of GID in common.
inline std::optional<Path> find_path(const PortAddress& local, const PortAddress& remote) {
  if (local.link_layer != remote.link_layer) return std::nullopt;
  const bool ethernet = local.link_layer == LinkLayer::ethernet;
  // Unchanged when the ends swap, which is what makes them agree.
  const auto rank = [](const Path& path) {
    const Gid &one = path.source, &other = path.destination;
    return std::tuple(!path.same_subnet, one.kind(), one.index + other.index, std::min(one.bytes, other.bytes),
                      std::max(one.bytes, other.bytes));
  };
  std::optional<Path> best;
  for (const Gid& source : local.gids()) {
    for (const Gid& destination : remote.gids()) {
      if (source.kind() != destination.kind()) continue;
      const bool prefix = source.same_subnet(destination);
      Path path{source, destination, remote.lid, std::min(local.mtu, remote.mtu), local.port, true, false};
      // Link-local addresses share their prefix across all networks, as do InfiniBand fabrics left at the default.
      path.same_subnet = prefix && (ethernet ? source.type == GidType::roce_v2 && !source.link_local()
                                             : local.manager_lid == remote.manager_lid);
      path.global = ethernet || !prefix || local.needs_global_route || remote.needs_global_route;
      if (!best || rank(path) < rank(*best)) best = path;
    }
  }
  return best;
}

}  // namespace tutti::verbs
