// GPUs. A job that may use them is left to an MPI that has its own way for their memory. Otherwise the preload never
// touches CUDA device memory: Tutti gets it as it is, or the host MPI packs it.
#pragma once

#include <string>

#include "lib/mpi/preload/datatypes/layout.h"

namespace tutti::preload {

// Why this host's GPUs make the job MPI's; or "". A program may load their driver at any time, so devices decide.
std::string objection_to_gpus();

// Asks the driver, if the process has loaded it.
bool on_device(const Run& run, const char* base);

// As pack and unpack, by MPI_Pack and MPI_Unpack. Both throw Refusal.
void pack_by_mpi(const Run& run, const char* base, size_t from, size_t bytes, char* packed);
void unpack_by_mpi(const Run& run, char* base, size_t from, size_t bytes, const char* packed);

}  // namespace tutti::preload
