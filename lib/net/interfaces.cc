#include "lib/net/interfaces.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <fstream>
#include <memory>
#include <set>

#include "lib/base/error.h"
#include "lib/base/parse.h"

namespace tutti::core {
namespace {

struct ListedAddress {
  std::string name;
  IpAddress address;
  IpAddress mask;
  unsigned flags;
};

// In both tables a default route has a destination and a length of all zeros.
std::set<std::pair<std::string, int>> default_routes() {
  std::set<std::pair<std::string, int>> routes;
  std::ifstream v4("/proc/net/route"), v6("/proc/net/ipv6_route");
  for (std::string name, destination, rest; v4 >> name >> destination && std::getline(v4, rest);)
    if (destination == "00000000") routes.emplace(name, AF_INET);
  for (std::string destination, length, rest; v6 >> destination >> length && std::getline(v6, rest);)
    if (length == "00") routes.emplace(rest.substr(rest.rfind(' ') + 1), AF_INET6);
  return routes;
}

// Those that are up, best first: loopback last, then by default route and carrier, and IPv4 before IPv6. Link-local
// addresses mean nothing to a peer.
std::vector<ListedAddress> interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) fail_system("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<ListedAddress> found;
  for (; list; list = list->ifa_next)
    if (const IpAddress address = IpAddress::from(list->ifa_addr);
        address && !address.scope && list->ifa_flags & IFF_UP)
      found.push_back({list->ifa_name, address, IpAddress::from(list->ifa_netmask), list->ifa_flags});
  std::ranges::stable_sort(found, {}, [routes = default_routes()](const ListedAddress& one) {
    return std::tuple(one.address.loopback(), !routes.contains({one.name, one.address.family}),
                      !(one.flags & IFF_RUNNING), one.address.family);
  });
  if (found.empty()) fail(TUTTI_ERR_RESOURCE, "no network interface is up");
  return found;
}

std::vector<IpAddress> addresses_of(const std::string& host, int flags, std::string& why) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  std::vector<IpAddress> found;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &list)) return why = gai_strerror(error), found;
  for (const addrinfo* entry = list; entry; entry = entry->ai_next) found.push_back(IpAddress::from(entry->ai_addr));
  freeaddrinfo(list);
  return found;
}

// /sys may be that of another network namespace, and this never is. An answer that is refused stays zero.
template <class Answer>
Answer ask_driver(const std::string& interface, uint32_t command) {
  const Descriptor any([] { return socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  Answer answer{command};
  ifreq request{};
  interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_data = reinterpret_cast<char*>(&answer);
  ioctl(any.get(), SIOCETHTOOL, &request);
  return answer;
}

bool is_tunnel(const ListedAddress& one) {
  const std::string driver = ask_driver<ethtool_drvinfo>(one.name, ETHTOOL_GDRVINFO).driver;
  return one.flags & (IFF_POINTOPOINT | IFF_NOARP) || driver == "vxlan" || driver == "geneve";
}

// An alias such as eth0:1 is the same port as eth0.
Interface describe_interface(const ListedAddress& one) {
  Interface interface { .address = one.address };
  one.name.copy(interface.name.data(), std::min(one.name.find(':'), interface.name.size() - 1));
  for (const uint8_t byte : one.mask.bytes) interface.prefix += std::popcount(byte);
  const auto link = ask_driver<ethtool_cmd>(one.name, ETHTOOL_GSET);
  if (const uint32_t speed = ethtool_cmd_speed(&link); speed != UINT32_MAX) interface.megabits = speed;
  return interface;
}

}  // namespace

bool Interface::holds(const IpAddress& other) const {
  for (uint32_t bit = 0; bit < std::min(prefix, 128U); ++bit)
    if ((address.bytes.at(bit / 8) ^ other.bytes.at(bit / 8)) & 0x80 >> bit % 8) return false;
  return other && other.family == address.family;
}

std::vector<Interface> list_interfaces(const IpAddress& first) {
  constexpr size_t kMostListed = 16;
  std::vector<ListedAddress> all;
  try {
    all = interfaces();
  } catch (const Error&) {  // a sandbox may forbid it, and the job can do with the address that it has
  }
  std::vector<Interface> found{{.name = {'?'}, .address = first.with_port(0), .prefix = 128}};
  for (const ListedAddress& one : all) {
    if (one.address.family != first.family || one.address.bytes != first.bytes) continue;
    found[0] = describe_interface(one);
    if (is_tunnel(one)) return found;
  }
  for (const ListedAddress& one : all) {
    const auto has_it = [&](const Interface& earlier) { return earlier.holds(one.address); };
    if (found.size() < kMostListed && one.flags & IFF_RUNNING && !(one.flags & IFF_LOOPBACK) &&
        std::ranges::none_of(found, has_it) && !is_tunnel(one))
      found.push_back(describe_interface(one));
  }
  return found;
}

// What could never become a host's name is refused here, as other names are tried until the deadline.
std::string parse_host(const char* source, const std::string& value) {
  std::string host(unquote(value));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  const auto fits = [](char letter) {
    return (letter >= '0' && letter <= '9') || ((letter | 32) >= 'a' && (letter | 32) <= 'z') || letter == '-' ||
           letter == '.' || letter == '_';
  };
  if (!is_literal(host) && (host.empty() || !std::ranges::all_of(host, fits)))
    fail(TUTTI_ERR_SETTING, "cannot find the rendezvous host \"", host, "\" of ", source,
         ": it is neither a name nor an address", hidden_cause(host));
  return host;
}

Endpoint parse_endpoint(const char* source, const std::string& host_and_port) {
  const size_t colon = host_and_port.rfind(':');
  const int64_t port =
      colon == std::string::npos ? 0 : parse_integer(host_and_port.substr(colon + 1), 1, 65535).value_or(0);
  const std::string host = host_and_port.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (!port || host.empty() || (!bracketed && host.find(':') != std::string::npos))
    fail(TUTTI_ERR_SETTING, source, " is \"", host_and_port,
         "\"; it must be host:port or [IPv6]:port, with a port from 1 to 65535", hidden_cause(host_and_port));
  return {parse_host(source, host), static_cast<uint16_t>(port)};
}

bool is_literal(const std::string& host) {
  std::string why;
  return host == "localhost" || !addresses_of(host, AI_NUMERICHOST, why).empty();
}

std::vector<IpAddress> look_up(const std::string& host, std::string& why) { return addresses_of(host, 0, why); }

// A host's name for itself often resolves to an address that only it can reach.
Descriptor listen_as(const std::string& host, uint16_t port) {
  std::string why;
  const auto own = is_literal(host) ? look_up(host, why) : std::vector<IpAddress>();
  Descriptor listener = own.empty() ? listen_anywhere(port) : Descriptor();
  for (const IpAddress& address : own)
    if ((listener = listen_at(Address(address.with_port(port)))) || errno == EADDRINUSE) break;
  return listener;
}

IpAddress interface_address(const std::string& name) {
  std::set<std::string> names;
  for (const ListedAddress& one : interfaces()) {
    if (one.name == name) return one.address;
    names.insert(one.name);
  }
  std::string list;
  for (const std::string& other : names) list += (list.empty() ? "" : ", ") + other;
  fail(TUTTI_ERR_SETTING, "TUTTI_INTERFACE is \"", name,
       "\"; the interfaces that are up and have an address are: ", list, hidden_cause(name));
}

IpAddress default_address() { return interfaces().front().address; }

AddressList routes_to(const Descriptor& listener, const std::string& interface) {
  const uint16_t port = local_address(listener).port;
  if (!interface.empty()) return {interface_address(interface).with_port(port)};
  AddressList routes{};
  size_t count = 0;
  std::set<std::pair<std::string, int>> seen;
  for (const ListedAddress& one : interfaces())
    if (count < routes.size() && seen.emplace(one.name, one.address.family).second &&
        (count == 0 || !one.address.loopback()))
      routes.at(count++) = one.address.with_port(port);
  return routes;
}

IpAddress loopback_address() { return {AF_INET, 0, 0, {127, 0, 0, 1}}; }

}  // namespace tutti::core
