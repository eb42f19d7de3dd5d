// Finds addresses: of a name that the user gave, and of this host's interfaces. Errors are TUTTI_ERR_SETTING.
#pragma once

#include <string>
#include <vector>

#include "lib/net/socket.h"

namespace tutti::core {

struct Endpoint {
  std::string host;
  uint16_t port;
};
// `source` is the variable that holds the value. Neither looks the name up.
Endpoint parse_endpoint(const char* source, const std::string& host_and_port);
std::string parse_host(const char* source, const std::string& value);

// A number or localhost, and so the same on every host.
bool is_literal(const std::string& host);
// Empty, with the reason in `why`, if the name has no address just now.
std::vector<IpAddress> look_up(const std::string& host, std::string& why);
// Listens so as to be reached under this host's name or address. Like listen_at, it leaves errno set on failure.
Descriptor listen_as(const std::string& host, uint16_t port);

// One address of an interface, in a form that can be sent to a peer.
struct Interface {
  std::array<char, 16> name{};
  IpAddress address;
  uint32_t prefix = 0;    // the bits of the address that give its subnet
  uint32_t megabits = 0;  // as its driver reports, or 0

  bool holds(const IpAddress& other) const;  // in its subnet
};

// The one with this address, and then the others that might join this host to others: one for each subnet, and no
// tunnel, which would only share another's wire. If the first is a tunnel it is alone, as it may be there to encrypt.
std::vector<Interface> list_interfaces(const IpAddress& first);

// The error lists the interfaces that exist.
IpAddress interface_address(const std::string& name);
// The default route's interface, else the first that has a carrier.
IpAddress default_address();
// Where others might reach a socket from listen_anywhere, the likeliest first: on `interface`, unless that is empty.
using AddressList = std::array<IpAddress, 8>;
AddressList routes_to(const Descriptor& listener, const std::string& interface);
IpAddress loopback_address();

}  // namespace tutti::core
