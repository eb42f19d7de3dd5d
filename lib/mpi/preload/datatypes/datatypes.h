// Reads the layout of an MPI datatype from the calls that made it, once for each type, in bounded time and memory.
#pragma once

#include "lib/mpi/preload/abi/host.h"
#include "lib/mpi/preload/datatypes/layout.h"

namespace tutti::preload {

// MPI checks a derived type first, in the name of `comm`. Throws Refusal if it finds fault.
std::shared_ptr<const TypeLayout> layout_of(Handle type, Handle comm);

}  // namespace tutti::preload
