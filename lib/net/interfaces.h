// Finds addresses: of a name that the user gave, and of this host's interfaces. Errors are TUTTI_ERR_SETTING.
#pragma once

#include <string>
#include <vector>

#include "lib/net/socket.h"

namespace tutti::core {

struct Resolved {
  std::vector<IpAddress> addresses;
  bool literal;  // given as a number or as localhost, and so the same on every host
};
Resolved resolve(const std::string& host_and_port);

// The error lists the interfaces that exist.
IpAddress interface_address(const std::string& name);
// The default route's interface, else the first that is up.
IpAddress default_address();
IpAddress loopback_address();

}  // namespace tutti::core
