/* An MPI program of two ranks. Rank 0 has its data on the device, unless there is an argument. */
#include <mpi.h>
#include <stdio.h>

#include "tests/gpu/mpi/aware.h"

enum { kFew = 1000 }; /* A user's op on many is left to MPI. */

static int rank, host[kCount], *data = host;

static void refill(void) {
  for (int index = 0; index < kCount; ++index) host[index] = 2 * index + rank;
  if (data != host) copy_all(data, host);
}

static void expect(const char* call, int (*wanted)(int index)) {
  if (data != host) copy_all(host, data);
  for (int index = 0; index < kCount; ++index) {
    if (host[index] == wanted(index)) continue;
    fprintf(stderr, "rank %d, %s: element %d is %d, not %d\n", rank, call, index, host[index], wanted(index));
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  refill();
}

static int sum(int index) { return 4 * index + 1; }
static int few_summed(int index) { return index < kFew ? sum(index) : 2 * index + rank; }
static int first_summed(int index) { return index ? 2 * index + rank : 1; }
static int halves_swapped(int index) { return 2 * (index % (kCount / 2) + rank * kCount / 2) + index / (kCount / 2); }
static int even_from_0(int index) { return 2 * index + (index % 2 ? rank : 0); }
static int even_from_1(int index) { return 2 * index + (index % 2 ? rank : 1); }

static void add(void* in, void* inout, int* count, MPI_Datatype* type) {
  (void)type;
  for (int index = 0; index < *count; ++index) ((int*)inout)[index] += ((int*)in)[index];
}

int main(int argc, char** argv) {
  MPI_Op op;
  MPI_Request request;
  MPI_Datatype even;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Op_create(add, 1, &op);
  MPI_Type_vector(kCount / 2, 1, 2, MPI_INT, &even);
  MPI_Type_commit(&even);

  /* The same call, before and after the driver is loaded. */
  for (int round = 0; round < 3; ++round) {
    if (round == 2 && rank == 0 && argc == 1) data = allocate_on_device();
    refill();
    MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    expect("a small allreduce", first_summed);
  }
  MPI_Allreduce(MPI_IN_PLACE, data, kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  expect("allreduce", sum);
  MPI_Ialltoall(MPI_IN_PLACE, 0, MPI_INT, data, kCount / 2, MPI_INT, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect("ialltoall", halves_swapped);
  const int packs_without_gaps = device_packs();

  MPI_Allreduce(MPI_IN_PLACE, data, kFew, MPI_INT, op, MPI_COMM_WORLD);
  expect("allreduce with a user's op", few_summed);
  MPI_Iallreduce(MPI_IN_PLACE, data, kFew, MPI_INT, op, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect("iallreduce with a user's op", few_summed);
  MPI_Bcast(data, 1, even, 0, MPI_COMM_WORLD);
  expect("bcast with gaps, from the device", even_from_0);
  MPI_Bcast(data, 1, even, 1, MPI_COMM_WORLD);
  expect("bcast with gaps, to the device", even_from_1);

  if (rank == 0) printf("all is right, with %d packs of data without gaps\n", packs_without_gaps);
  MPI_Type_free(&even);
  MPI_Op_free(&op);
  return MPI_Finalize();
}
