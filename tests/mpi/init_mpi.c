/* tutti_init_mpi, from C99. */
#include <string.h>
#include <tutti/mpi.h>

#include "tests/mpi/expect.h"

/* Tutti has MPI's ranks, and MPI's sum. */
static void agrees_with(MPI_Comm mpi, const tutti_options* options, const char* transport) {
  tutti_comm* comm = NULL;
  int rank = 0, size = 0, world_rank = 0, ours = 0, theirs = 0;
  MPI_Comm_rank(mpi, &rank);
  MPI_Comm_size(mpi, &size);
  MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  EXPECT(tutti_init_mpi(mpi, options, &comm) == TUTTI_OK);
  EXPECT(tutti_rank(comm) == rank && tutti_size(comm) == size);
  EXPECT(size == 1 || strcmp(tutti_transport(comm, (rank + 1) % size), transport) == 0);
  const int mine = 1 << world_rank;
  EXPECT(tutti_allreduce(comm, &mine, &ours, 1, TUTTI_INT32, TUTTI_SUM) == TUTTI_OK);
  MPI_Allreduce(&mine, &theirs, 1, MPI_INT, MPI_SUM, mpi);
  EXPECT(ours == theirs);
  EXPECT(tutti_destroy(comm) == TUTTI_OK);
}

static int refused(MPI_Comm mpi) {
  tutti_comm* comm = NULL;
  return tutti_init_mpi(mpi, NULL, &comm) == TUTTI_ERR_ARGUMENT && strstr(tutti_last_error(), "intracommunicator");
}

int main(void) {
  const int refused_early = refused(MPI_COMM_WORLD);
  MPI_Init(NULL, NULL);
  EXPECT(refused_early);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half, both;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
  agrees_with(MPI_COMM_WORLD, NULL, "shm");
  agrees_with(half, NULL, "shm");

  tutti_options options = TUTTI_OPTIONS_INIT;
  options.timeout_ms = 30000;
  options.settings = "TUTTI_TRANSPORT=tcp;TUTTI_INTERFACE=lo";
  agrees_with(MPI_COMM_WORLD, &options, "tcp");

  MPI_Comm_free(&half);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &both);
  EXPECT(refused(both) && refused(MPI_COMM_NULL));

  /* One rank's bad setting fails every rank, and hangs none. */
  tutti_comm* comm = NULL;
  options.settings = rank == 1 ? "TUTTI_TRANSPORT=pigeon" : NULL;
  EXPECT(tutti_init_mpi(MPI_COMM_WORLD, &options, &comm) == TUTTI_ERR_SETTING && strstr(tutti_last_error(), "pigeon"));

  MPI_Comm_free(&both);
  MPI_Comm_free(&half);
  MPI_Finalize();
  return !refused(MPI_COMM_WORLD);
}
