// The address at which each rank listens for the others.
#pragma once

#include "lib/bootstrap/profile.h"
#include "lib/control/roster.h"

namespace tutti::core {

// After MPI or a callback, no connection has shown which addresses work. So one rank of each machine dials rank 0's.
void find_routes(Rounds& rounds, std::vector<Profile>& profiles, const Settings& settings, int rank);
IpAddress choose_address(const Settings& settings, const std::vector<Profile>& profiles, int rank);
// Links are made on first use, when a rank that cannot be reached counts as dead. So before newcomers are let in, they
// and the job's hosts dial each other's listeners, and every rank throws if one does not answer.
void try_newcomers_routes(Rounds& rounds, const Roster& roster, int first_newcomer);

}  // namespace tutti::core
