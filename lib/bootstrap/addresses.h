// The address at which each rank listens for the others.
#pragma once

#include "lib/bootstrap/profile.h"

namespace tutti::core {

// After MPI or a callback, no connection has shown which addresses work. So one rank of each machine dials rank 0's.
void find_routes(Rounds& rounds, std::vector<Profile>& profiles, const Settings& settings, int rank);
IpAddress choose_address(const Settings& settings, const std::vector<Profile>& profiles, int rank);

}  // namespace tutti::core
