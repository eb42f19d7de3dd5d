/* cc allreduce.c $(pkg-config --cflags --libs tutti) -o allreduce && mpirun -np 4 ./allreduce */
#include <stdio.h>
#include <tutti/tutti.h>

int main(void) {
  tutti_comm* comm = NULL;
  if (tutti_init(NULL, &comm)) return fprintf(stderr, "%s\n", tutti_last_error()), 1;
  float mine = (float)tutti_rank(comm), sum = 0;
  const tutti_status status = tutti_allreduce(comm, &mine, &sum, 1, TUTTI_FLOAT32, TUTTI_SUM);
  status ? fprintf(stderr, "%s\n", tutti_last_error()) : printf("rank %g: the sum is %g\n", mine, sum);
  tutti_destroy(comm);
  return status;
}
