/* Fits the preload's names to those of the MPI that the process has. */
#pragma once

#pragma GCC visibility push(hidden)

/* Programs look for the functions that not every MPI has, by weak references or dlsym. After this they find the
 * preload's where the MPI has one, and else none. `mpi` is the handle of an MPI that was loaded late, or NULL. */
void match_exports(void* mpi);

/* AddressSanitizer's runtime takes over throwing, which it cannot do for a C++ library that came after it. This gives
 * the back end the C++ library's own function. */
void let_back_end_throw(void* back_end);

#pragma GCC visibility pop
