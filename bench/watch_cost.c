/* What the preload's watching of MPI's own calls adds to a ping-pong of one int, on 2 ranks:
 *
 *   mpicc -O2 -D_GNU_SOURCE bench/watch_cost.c -o watch_cost && mpirun -np 2 --bind-to core tutti-run ./watch_cost
 *
 * Short blocks through the preload alternate with blocks that call MPI's library directly. It prints the median of
 * their ratios, and fails if that is over 1.02. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kPairs = 1001, kTrips = 500 };

typedef struct Calls {
  __typeof__(MPI_Send)* send;
  __typeof__(MPI_Recv)* receive;
} Calls;

static double time_block(Calls calls, int rank) {
  int value = 0;
  const double began = MPI_Wtime();
  for (int half = rank; half < 2 * kTrips + rank; ++half) {
    if (half % 2)
      calls.receive(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
      calls.send(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
  }
  return MPI_Wtime() - began;
}

static int by_value(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int argc, char** argv) {
  static double ratios[kPairs], plain[kPairs];
  int rank = 0;
  Dl_info mpi;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  dladdr(dlsym(RTLD_DEFAULT, "PMPI_Get_version"), &mpi);
  void* library = dlopen(mpi.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  const Calls sides[2] = {{dlsym(library, "PMPI_Send"), dlsym(library, "PMPI_Recv")}, {MPI_Send, MPI_Recv}};
  for (int pair = 0; pair < kPairs; ++pair) {
    double seconds[2];
    for (int turn = pair; turn < pair + 2; ++turn) seconds[turn % 2] = time_block(sides[turn % 2], rank);
    plain[pair] = seconds[0];
    ratios[pair] = seconds[1] / seconds[0];
  }
  qsort(ratios, kPairs, sizeof *ratios, by_value);
  qsort(plain, kPairs, sizeof *plain, by_value);
  if (rank == 0)
    printf("one way takes %.0f ns, and %.3f times that with the preload\n", plain[kPairs / 2] / kTrips / 2 * 1e9,
           ratios[kPairs / 2]);
  MPI_Finalize();
  return rank == 0 && ratios[kPairs / 2] > 1.02;
}
