/* What the preload costs where a program mixes collectives with MPI's other work. Run it on two ranks:
 *
 *   mpicc -O2 bench/beside_mpi.c -o beside_mpi && mpirun -np 2 tutti-run ./beside_mpi [CASE]
 *
 * PMPI_ calls reach the host MPI, so both sides take turns in one process. It prints the medians, and the median ratio.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define EITHER(name) (plain ? PMPI_##name : MPI_##name)
enum { ROUNDS = 21, TURNS = 1000, STRUCTS = 1 << 20 };

static int rank, plain;
static char* data;
static MPI_Win window;
static MPI_Datatype gapless, spaced;

static void sends_to_a_barrier(void) {
  static MPI_Request requests[TURNS];
  for (int turn = 0; turn < TURNS; ++turn)
    rank ? MPI_Ssend(data, 4, MPI_BYTE, 0, 0, WORLD)
         : MPI_Irecv(data + 4 * turn, 4, MPI_BYTE, 1, 0, WORLD, &requests[turn]);
  EITHER(Barrier)(WORLD);
  if (!rank) MPI_Waitall(TURNS, requests, MPI_STATUSES_IGNORE);
}

static void rma_to_a_barrier(void) {
  for (int turn = 0; rank && turn < TURNS; ++turn) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Accumulate(&turn, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_unlock(0, window);
  }
  EITHER(Barrier)(WORLD);
}

static void dup_allreduce_free(void) {
  for (int turn = 0; turn < TURNS; ++turn) {
    MPI_Comm copy;
    EITHER(Comm_dup)(WORLD, &copy);
    EITHER(Allreduce)(data, data + 8, 1, MPI_INT, MPI_MAX, copy);
    MPI_Comm_free(&copy);
  }
}

static void structs(void) { EITHER(Bcast)(data, STRUCTS, gapless, 0, WORLD); }
static void gaps(void) { EITHER(Bcast)(data, 1, spaced, 0, WORLD); }

static void minloc(void) {
  for (int turn = 0; turn < TURNS; ++turn) EITHER(Allreduce)(data, data + 16, 1, MPI_DOUBLE_INT, MPI_MINLOC, WORLD);
}

static void add(void* in, void* inout, int* count, MPI_Datatype* type) {
  (void)type;
  for (int index = 0; index < *count; ++index) ((unsigned*)inout)[index] += ((unsigned*)in)[index];
}

static void user_op(void) {
  for (int turn = 0; turn < TURNS; ++turn) {
    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    EITHER(Allreduce)(data, data + 16, 4, MPI_UNSIGNED, op, WORLD);
    MPI_Op_free(&op);
  }
}

static void alltoallv(void) {
  const int counts[] = {8, 8}, starts[] = {0, 8};
  for (int turn = 0; turn < TURNS; ++turn)
    EITHER(Alltoallv)(data, counts, starts, MPI_INT, data + 64, counts, starts, MPI_INT, WORLD);
}

static void nonblocking(void) {
  for (int turn = 0; turn < TURNS; ++turn) {
    MPI_Request request;
    EITHER(Iallreduce)(data, data + 8, 1, MPI_INT, MPI_MAX, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

static int ascending(const void* a, const void* b) { return (*(double*)a > *(double*)b) - (*(double*)a < *(double*)b); }
static double median(double* values) { return qsort(values, ROUNDS, sizeof *values, ascending), values[ROUNDS / 2]; }

static void compare(const char* name, void (*run)(void)) {
  double seconds[2][ROUNDS], ratios[ROUNDS];
  for (int round = 0; round < ROUNDS; ++round) {
    for (int side = 0; side < 2; ++side) {
      plain = (round + side) % 2;
      PMPI_Barrier(WORLD);
      const double start = MPI_Wtime();
      run();
      PMPI_Barrier(WORLD);
      seconds[plain][round] = MPI_Wtime() - start;
    }
    ratios[round] = seconds[0][round] / seconds[1][round];
  }
  if (!rank)
    printf("%-20s %9.3f %9.3f %6.2f\n", name, median(seconds[1]) * 1e3, median(seconds[0]) * 1e3, median(ratios));
}

int main(int argc, char** argv) {
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  if (size != 2) return fprintf(stderr, "beside_mpi needs 2 ranks\n"), MPI_Finalize(), 2;
  data = memset(malloc(16 * STRUCTS), 1, 16 * STRUCTS);
  MPI_Win_create(data, 4, 4, MPI_INFO_NULL, WORLD, &window);
  MPI_Type_create_struct(2, (int[]){1, 2}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT}, &gapless);
  MPI_Type_vector(STRUCTS, 1, 2, MPI_DOUBLE, &spaced);
  MPI_Type_commit(&gapless);
  MPI_Type_commit(&spaced);
  if (!rank) printf("%-20s %9s %9s %6s\n", "case", "MPI, ms", "Tutti, ms", "ratio");
#define CASE(name) \
  if (argc < 2 || !strcmp(argv[1], #name)) compare(#name, name)
  CASE(sends_to_a_barrier);
  CASE(rma_to_a_barrier);
  CASE(dup_allreduce_free);
  CASE(structs);
  CASE(gaps);
  CASE(minloc);
  CASE(user_op);
  CASE(alltoallv);
  CASE(nonblocking);
  MPI_Win_free(&window);
  MPI_Type_free(&gapless);
  MPI_Type_free(&spaced);
  return MPI_Finalize();
}
