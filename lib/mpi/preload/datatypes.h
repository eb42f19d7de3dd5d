// Reads the layout of an MPI datatype from the calls that made it, once for each type, in bounded time and memory.
#pragma once

#include "lib/mpi/preload/host.h"
#include "lib/mpi/preload/layout.h"

namespace tutti::preload {

// MPI checks a derived type first, in the name of `comm`. Throws Refusal if it finds fault.
std::shared_ptr<const Layout> layout_of(Handle type, Handle comm);

}  // namespace tutti::preload
