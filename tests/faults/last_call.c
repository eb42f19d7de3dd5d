/* Rank 0 broadcasts, which it may do without waiting, and finalizes. Each rank prints what MPI_Finalize returned.
 *
 *   last_call KIB            the others receive it
 *   last_call KIB COMMAND    rank 0 first runs the command, and the others make no call */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char** argv) {
  enum { kPiece = 8 << 10 };
  static char data[kPiece];
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Barrier(MPI_COMM_WORLD);
  if (argc > 2 && rank == 0 && system(argv[2]) != 0) return 1;
  if (argc > 2 && rank != 0) sleep(4);
  for (int piece = 0; piece < atoi(argv[1]) / 8 && (argc == 2 || rank == 0); ++piece) {
    memset(data, rank == 0 ? piece : -1, kPiece);
    if (MPI_Bcast(data, kPiece, MPI_BYTE, 0, MPI_COMM_WORLD) || data[kPiece - 1] != (char)piece) return 1;
  }
  printf("rank %d: %s\n", rank, MPI_Finalize() == MPI_SUCCESS ? "success" : "error");
  return 0;
}
