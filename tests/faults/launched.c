/* Does what its arguments say, in order, under a real launcher: see launchers.py. Each sum prints one line. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tutti/tutti.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static void check(tutti_status status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(1);
}

/* The communicator stays until "destroy", so that the next one is made beside it. */
static tutti_comm* sum(void) {
  tutti_comm* comm = NULL;
  check(tutti_init(NULL, &comm));
  int mine = tutti_rank(comm) + 1, total = 0;
  check(tutti_allreduce(comm, &mine, &total, 1, TUTTI_INT32, TUTTI_SUM));
  printf("tutti %d of %d: %d, by %s\n", tutti_rank(comm), tutti_size(comm), total, tutti_transport(comm, 0));
  return comm;
}

/* Ranks of different jobs have different terms. */
static tutti_comm* sum_terms(int term) {
  tutti_comm* comm = NULL;
  check(tutti_init(NULL, &comm));
  check(tutti_allreduce(comm, &term, &term, 1, TUTTI_INT32, TUTTI_SUM));
  printf("terms: %d\n", term);
  return comm;
}

static int obey_mpi(const char* word) {
#ifdef WITH_MPI
  if (!strcmp(word, "mpi-init")) return MPI_Init(NULL, NULL);
  if (!strcmp(word, "mpi-finalize")) return MPI_Finalize();
  if (!strcmp(word, "mpi-sum")) {
    int rank = 0, total = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const int mine = rank + 1;
    MPI_Allreduce(&mine, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return printf("mpi %d: %d\n", rank, total) < 0;
  }
#endif
  return fprintf(stderr, "cannot %s\n", word);
}

int main(int argc, char** argv) {
  tutti_comm* comms[8] = {NULL};
  int made = 0;
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (int at = 1; at < argc; ++at) {
    if (!strcmp(argv[at], "sum") && made < 8)
      comms[made++] = sum();
    else if (!strncmp(argv[at], "sum-", 4) && made < 8)
      comms[made++] = sum_terms(atoi(argv[at] + 4));
    else if (!strcmp(argv[at], "destroy") && made > 0)
      check(tutti_destroy(comms[--made]));
    else if (obey_mpi(argv[at]))
      return 1;
  }
  while (made > 0) check(tutti_destroy(comms[--made]));
  return 0;
}
