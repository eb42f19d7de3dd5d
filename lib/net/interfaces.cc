#include "lib/net/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <set>

#include "lib/base/error.h"
#include "lib/settings/values.h"

namespace tutti::core {
namespace {

struct Interface {
  std::string name;
  IpAddress address;
};

// Those that are up, best first: loopback last, and IPv4 before IPv6. Link-local addresses mean nothing to a peer.
std::vector<Interface> interfaces() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) fail_system("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  std::vector<Interface> found;
  for (; list; list = list->ifa_next)
    if (const IpAddress address = IpAddress::from(list->ifa_addr);
        address && !address.scope && list->ifa_flags & IFF_UP)
      found.push_back({list->ifa_name, address});
  std::ranges::stable_sort(found, {},
                           [](const Interface& one) { return std::pair(one.address.loopback(), one.address.family); });
  return found;
}

std::vector<IpAddress> look_up(const std::string& host, uint16_t port, int flags, int& error) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  std::vector<IpAddress> found;
  if ((error = getaddrinfo(host.c_str(), nullptr, &hints, &list)) != 0) return found;
  for (const addrinfo* entry = list; entry; entry = entry->ai_next)
    found.push_back(IpAddress::from(entry->ai_addr).with_port(port));
  freeaddrinfo(list);
  return found;
}

}  // namespace

Resolved resolve(const std::string& host_and_port) {
  const size_t colon = host_and_port.rfind(':');
  const int64_t port =
      colon == std::string::npos ? 0 : parse_integer(host_and_port.substr(colon + 1), 1, 65535).value_or(0);
  std::string host = host_and_port.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (!port || host.empty() || (!bracketed && host.find(':') != std::string::npos))
    fail(TUTTI_ERR_SETTING, "TUTTI_RENDEZVOUS is \"", host_and_port,
         "\"; it must be host:port or [IPv6]:port, with a port from 1 to 65535", hidden_cause(host_and_port));
  int error = 0;
  if (auto found = look_up(host, port, AI_NUMERICHOST, error); !found.empty()) return {found, true};
  auto found = look_up(host, port, 0, error);
  if (found.empty())
    fail(TUTTI_ERR_SETTING, "cannot find the rendezvous host \"", host, "\": ", gai_strerror(error),
         hidden_cause(host));
  return {found, host == "localhost"};
}

IpAddress interface_address(const std::string& name) {
  std::set<std::string> names;
  for (const Interface& one : interfaces()) {
    if (one.name == name) return one.address;
    names.insert(one.name);
  }
  std::string list;
  for (const std::string& other : names) list += (list.empty() ? "" : ", ") + other;
  fail(TUTTI_ERR_SETTING, "TUTTI_INTERFACE is \"", name,
       "\"; the interfaces that are up and have an address are: ", list, hidden_cause(name));
}

IpAddress default_address() {
  const auto all = interfaces();
  if (all.empty()) fail(TUTTI_ERR_RESOURCE, "no network interface is up");
  std::ifstream routes("/proc/net/route");
  for (std::string name, destination, rest; routes >> name >> destination && std::getline(routes, rest);)
    if (const auto found = std::ranges::find(all, name, &Interface::name);
        destination == "00000000" && found != all.end())
      return found->address;
  return all.front().address;
}

IpAddress loopback_address() { return {AF_INET, 0, 0, {127, 0, 0, 1}}; }

}  // namespace tutti::core
