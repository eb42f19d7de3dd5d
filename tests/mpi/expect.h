/* An assertion that ends the whole job. */
#pragma once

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
