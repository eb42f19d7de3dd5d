// MPI_Alloc_mem and MPI_Free_mem. A large block comes from the heap, so that collectives on it need no copy.
#pragma once

#include "lib/mpi/preload/host.h"

namespace tutti::preload {

int allocate_memory(ptrdiff_t bytes, Word info, void** data);
int free_memory(void* data);

}  // namespace tutti::preload
