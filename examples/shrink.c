/* Keeps iterating after losing a rank. Start it without mpirun, which would kill the survivors:
 *
 *   for rank in 0 1 2 3; do TUTTI_RANK=$rank TUTTI_SIZE=4 ./shrink 2 & done; wait
 *
 * The rank named on the command line kills itself halfway. Each step sums 1 to 1000, shared among whoever is left. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

enum { STEPS = 100, TERMS = 1000 };

static int64_t my_share(const tutti_comm* comm) {
  int64_t sum = 0;
  for (int term = 1 + tutti_rank(comm); term <= TERMS; term += tutti_size(comm)) sum += term;
  return sum;
}

/* Replaces the communicator. A failed call may have succeeded on some ranks, so all go back to the earliest step that
 * any is at. If yet another rank is lost meanwhile, that agreement fails too, and the survivors shrink again. */
static tutti_status recover(tutti_comm** comm, int32_t* step) {
  for (;;) {
    tutti_comm* survivors = NULL;
    int32_t earliest = 0;
    const tutti_status status = tutti_shrink(*comm, &survivors);
    if (status != TUTTI_OK) return status;
    tutti_destroy(*comm);
    *comm = survivors;
    if (tutti_allreduce(*comm, step, &earliest, 1, TUTTI_INT32, TUTTI_MIN) != TUTTI_OK) continue;
    *step = earliest;
    return TUTTI_OK;
  }
}

int main(int argc, char** argv) {
  tutti_comm* comm = NULL;
  tutti_status status = tutti_init(NULL, &comm);
  const int doomed = argc > 1 && atoi(argv[1]) == tutti_rank(comm);
  int64_t sums[STEPS] = {0}, total = 0;

  for (int32_t step = 0; status == TUTTI_OK && step < STEPS;) {
    const int64_t share = my_share(comm);
    if (doomed && step == STEPS / 2) raise(SIGKILL);
    if (tutti_allreduce(comm, &share, &sums[step], 1, TUTTI_INT64, TUTTI_SUM) == TUTTI_OK) {
      ++step;
    } else {
      fprintf(stderr, "%s\n", tutti_last_error());
      status = recover(&comm, &step);
    }
  }

  for (int step = 0; step < STEPS; ++step) total += sums[step];
  if (status == TUTTI_OK)
    printf("rank %d of %d: the total is %lld\n", tutti_rank(comm), tutti_size(comm), (long long)total);
  else
    fprintf(stderr, "%s\n", tutti_last_error());
  tutti_destroy(comm);
  return status != TUTTI_OK;
}
