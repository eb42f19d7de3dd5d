/* One buffer of device memory, and an MPI_Pack and MPI_Unpack that know of it, as those of a CUDA-aware MPI do. They
 * stand in front of an MPI that does not, so a collective on the buffer that reached MPI would crash. */
#ifndef TESTS_GPU_MPI_AWARE_H
#define TESTS_GPU_MPI_AWARE_H

enum { kCount = 1 << 18 };

/* Of kCount ints. Only this loads the driver, as the CUDA runtime does at its first call. */
int* allocate_on_device(void);
void copy_all(int* to, const int* from);
int device_packs(void);

#endif
