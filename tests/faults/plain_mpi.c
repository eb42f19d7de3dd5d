/* An MPI program that knows nothing of Tutti: two checked allreduces of 4 MiB. */
#include <mpi.h>

enum { kCount = 1 << 20 };
static unsigned data[kCount];

int main(int argc, char** argv) {
  int rank = 0, size = 0, wrong = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (unsigned turn = 0; turn < 2; ++turn) {
    for (unsigned at = 0; at < kCount; ++at) data[at] = (at + turn) * 0x9e3779b1U + rank;
    MPI_Allreduce(MPI_IN_PLACE, data, kCount, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
    for (unsigned at = 0; at < kCount; ++at)
      wrong |= data[at] != (at + turn) * 0x9e3779b1U * size + size * (size - 1) / 2;
  }
  MPI_Finalize();
  return wrong;
}
