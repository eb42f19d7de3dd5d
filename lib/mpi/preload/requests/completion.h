// MPI's Wait and Test calls, on any mixture of its own requests and Tutti's.
#pragma once

#include "lib/mpi/preload/abi/host.h"

namespace tutti::preload {

int wait_one(void* request, void* status);
int wait_all(int count, void* handles, void* statuses);
int wait_any(int count, void* handles, int* index, void* status);
int wait_some(int count, void* handles, int* done, int* indices, void* statuses);

int test_one(void* request, int* done, void* status);
int inspect_one(Word request, int* done, void* status);
// Without kRetires, these are the forms of MPI_Request_get_status.
template <bool kRetires>
int test_all(int count, void* handles, int* done, void* statuses);
template <bool kRetires>
int test_any(int count, void* handles, int* index, int* done, void* status);
template <bool kRetires>
int test_some(int count, void* handles, int* done, int* indices, void* statuses);

}  // namespace tutti::preload
