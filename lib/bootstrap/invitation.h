// A rendezvous with no address or secret from the user: rank 0 listens at a free port, and the launcher carries its
// addresses and a random key to the others.
#pragma once

#include "lib/bootstrap/rendezvous.h"
#include "lib/bootstrap/store.h"

namespace tutti::core {

// Collective the first time. Rank 0 keeps the port, so later calls need no launcher, which may have gone with an MPI.
void invite(RendezvousConfig& config, Store& store);

}  // namespace tutti::core
