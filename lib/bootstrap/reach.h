// Tries the ways between ranks before they are relied on. Names and numbers mislead: cloned machines have one boot id,
// containers of different users both have a root, and every host has the same address on docker0.
#pragma once

#include "lib/net/crypto.h"
#include "lib/net/socket.h"

namespace tutti::core {

// A Unix socket that other ranks dial to see whether they can, and later to pass descriptors.
Address local_listener_address(const Key& nonce);

enum class Reach { none, machine, user };  // the last is what sharing memory needs
// Says in `why` what stops it short of `user`. Throws if this process has no descriptor to try with.
Reach reach_of(const Key& nonce, std::string& why);

// Throws unless this process can make shared memory, pass it over a socket, and map it.
void try_sharing_memory();

}  // namespace tutti::core
