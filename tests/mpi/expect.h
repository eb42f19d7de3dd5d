/* An assertion that ends the whole job. */
#pragma once

#include <fenv.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition)                                                    \
  do {                                                                       \
    if (condition) break;                                                    \
    fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition); \
    MPI_Abort(MPI_COMM_WORLD, 1);                                            \
    abort();                                                                 \
  } while (0)

/* As Fortran programs are often built to, from before MPI_Init. MPICH 5's UCX divides 0 by 0 in there. */
#define TRAP_FLOATING_POINT() feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW)
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 50000000
#define WITH_TRAPS(init) ((init), TRAP_FLOATING_POINT())
#else
#define WITH_TRAPS(init) (TRAP_FLOATING_POINT(), (init))
#endif
