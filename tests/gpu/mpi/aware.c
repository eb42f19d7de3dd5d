#include "tests/gpu/mpi/aware.h"

#include <cuda.h>
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void* driver;
static int *device, shadow[kCount], packs;

#define SPELLING(name) #name
#define CALL(library, name, ...) ((__typeof__(&(name)))dlsym(library, SPELLING(name)))(__VA_ARGS__)

static void require(int success) {
  if (success) return;
  fputs("the CUDA driver failed\n", stderr);
  abort();
}

int* allocate_on_device(void) {
  CUcontext context = NULL;
  CUdeviceptr address = 0;
  driver = dlopen("libcuda.so.1", RTLD_LAZY);
  require(driver && !CALL(driver, cuInit, 0) && !CALL(driver, cuDevicePrimaryCtxRetain, &context, 0) &&
          !CALL(driver, cuCtxPushCurrent, context) && !CALL(driver, cuMemAlloc, &address, sizeof shadow));
  return device = (int*)address;
}

void copy_all(int* to, const int* from) {
  require(!CALL(driver, cuMemcpy, (CUdeviceptr)to, (CUdeviceptr)from, sizeof shadow));
}

int MPIX_Query_cuda_support(void);
int MPIX_Query_cuda_support(void) { return !getenv("UNAWARE"); }

int device_packs(void) { return packs; }

/* The same place in a fresh copy on the host, if it is on the device. */
static void* reachable(const void* data) {
  const size_t offset = (uintptr_t)data - (uintptr_t)device;
  if (!device || offset >= sizeof shadow) return (void*)data;
  ++packs;
  copy_all(shadow, device);
  return (char*)shadow + offset;
}

int PMPI_Pack(const void* in, int count, MPI_Datatype type, void* out, int room, int* position, MPI_Comm comm) {
  return CALL(RTLD_NEXT, PMPI_Pack, reachable(in), count, type, out, room, position, comm);
}

int PMPI_Unpack(const void* in, int bytes, int* position, void* out, int count, MPI_Datatype type, MPI_Comm comm) {
  void* place = reachable(out);
  const int code = CALL(RTLD_NEXT, PMPI_Unpack, in, bytes, position, place, count, type, comm);
  if (place != out) copy_all(device, shadow);
  return code;
}
