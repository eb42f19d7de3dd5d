// CUDA device memory, which the preload never touches: Tutti gets it as it is, or the host MPI packs it.
#pragma once

#include "lib/mpi/preload/layout.h"

namespace tutti::preload {

// Asks the driver, if the process has loaded it.
bool on_device(const Run& run, const char* base);

// As pack and unpack, by MPI_Pack and MPI_Unpack. Both throw Refusal.
void pack_by_mpi(const Run& run, const char* base, size_t from, size_t bytes, char* packed);
void unpack_by_mpi(const Run& run, char* base, size_t from, size_t bytes, const char* packed);

}  // namespace tutti::preload
