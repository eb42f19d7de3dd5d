/* A plain MPI timing program, for bench/compare. Batches of MPI_ calls, which a preload takes, and of PMPI_ calls,
 * which it does not, take turns in the same processes. So both meet the same placement of cores.
 *
 *   paired [BYTES]... CALL...
 *
 * Prints "call,bytes,preloaded,plain" for each pair of batches, by default from 8 B to 32 MiB. The bytes are those of
 * the whole vector. Each call is timed on its own after a barrier, and a time is the slowest rank's mean, in
 * microseconds. Inputs are rewritten before each call. A wrong result ends the job. */
#define _GNU_SOURCE
#include <malloc.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum Call { ALLREDUCE, IALLREDUCE, PERSISTENT, BROADCAST, REDUCE_SCATTER, ALLGATHER, ALLTOALL, BARRIER, CALLS };
static const char* const kNames[CALLS] = {"allreduce",      "iallreduce", "persistent", "broadcast",
                                          "reduce_scatter", "allgather",  "alltoall",   "barrier"};
enum { kMostBytes = 32 << 20, kPairs = 4, kPeriod = 256 };

struct Side {
  int plain;
  float *in, *out;
};
#define OF(side, name) ((side)->plain ? PMPI_##name : MPI_##name)

static int rank, size;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "paired: rank %d: %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void call(const struct Side* side, enum Call which, int count, MPI_Request* request) {
  const int part = count / size;
  float *in = side->in, *out = side->out;
  MPI_Comm all = MPI_COMM_WORLD;
  switch (which) {
    case ALLREDUCE: OF(side, Allreduce)(in, out, count, MPI_FLOAT, MPI_SUM, all); break;
    case IALLREDUCE: OF(side, Iallreduce)(in, out, count, MPI_FLOAT, MPI_SUM, all, request); break;
    case PERSISTENT: OF(side, Start)(request); break;
    case BROADCAST: OF(side, Bcast)(in, count, MPI_FLOAT, 0, all); break;
    case REDUCE_SCATTER: OF(side, Reduce_scatter_block)(in, out, part, MPI_FLOAT, MPI_SUM, all); break;
    case ALLGATHER: OF(side, Allgather)(in, part, MPI_FLOAT, out, part, MPI_FLOAT, all); break;
    case ALLTOALL: OF(side, Alltoall)(in, part, MPI_FLOAT, out, part, MPI_FLOAT, all); break;
    default: OF(side, Barrier)(all);
  }
  if (which == IALLREDUCE || which == PERSISTENT) OF(side, Wait)(request, MPI_STATUS_IGNORE);
}

/* Element i of rank r's input is i % kPeriod + r + turn. */
static int correct(const struct Side* side, enum Call which, int count, int turn) {
  const int part = count / size, length = which == REDUCE_SCATTER ? part : which >= ALLGATHER ? part * size : count;
  if (which == BARRIER || length == 0) return 1;
  const int index = (int)((unsigned)turn * 7919U % (unsigned)length), ranks = size * (size - 1) / 2;
  if (which == BROADCAST) return side->in[index] == (float)(index % kPeriod + turn);
  const int source = which == ALLGATHER        ? index % part
                     : which == ALLTOALL       ? rank * part + index % part
                     : which == REDUCE_SCATTER ? rank * part + index
                                               : index;
  const int value = source % kPeriod + turn;
  return side->out[index] == (float)(which >= ALLGATHER ? value + index / part : size * value + ranks);
}

static double batch(const struct Side* side, enum Call which, int count, int calls) {
  const int warming = 1 + calls / 8;
  MPI_Request request = MPI_REQUEST_NULL;
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
  if (which == PERSISTENT)
    OF(side, Allreduce_init)(side->in, side->out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
#endif
  require(which != PERSISTENT || request != MPI_REQUEST_NULL, "this MPI has no persistent collectives");
  double total = 0;
  for (int turn = 0; turn < warming + calls; ++turn) {
    for (int index = 0; index < count; ++index) side->in[index] = (float)((index & (kPeriod - 1)) + rank + turn);
    PMPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    call(side, which, count, &request);
    if (turn >= warming) total += MPI_Wtime() - start;
    require(correct(side, which, count, turn), "a result is wrong");
  }
  if (which == PERSISTENT) OF(side, Request_free)(&request);
  PMPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return total / calls * 1e6;
}

static void measure(const struct Side sides[2], enum Call which, int bytes) {
  const int calls = bytes < 16 << 10 ? 3000 / size : bytes < 1 << 20 ? 60 : 4;
  for (int pair = 0; pair < kPairs; ++pair) {
    double times[2];
    for (int turn = pair; turn < pair + 2; ++turn)
      times[turn % 2] = batch(&sides[turn % 2], which, bytes / (int)sizeof(float), calls);
    if (rank == 0) printf("%s,%d,%.4f,%.4f\n", kNames[which], bytes, times[0], times[1]);
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  /* The plain side's memory is ordinary, whatever serves malloc. */
  float* ordinary = mmap(NULL, 2 * (size_t)kMostBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(ordinary != MAP_FAILED, "out of memory");
  const struct Side sides[2] = {{0, memalign(4096, kMostBytes), memalign(4096, kMostBytes)},
                                {1, ordinary, ordinary + kMostBytes / sizeof(float)}};
  require(sides[0].in && sides[0].out, "out of memory");
  int first_call = 1;
  for (; first_call < argc && atol(argv[first_call]) != 0; ++first_call)
    require(atol(argv[first_call]) >= 4 && atol(argv[first_call]) <= kMostBytes, "a size must be from 4 B to 32 MiB");
  for (int argument = first_call; argument < argc; ++argument) {
    enum Call which = ALLREDUCE;
    while (which < CALLS && strcmp(argv[argument], kNames[which]) != 0) ++which;
    require(which < CALLS, "there is no such call");
    if (which == BARRIER)
      measure(sides, which, 0);
    else if (first_call > 1)
      for (int named = 1; named < first_call; ++named) measure(sides, which, atoi(argv[named]));
    else
      for (int bytes = 8; bytes <= kMostBytes; bytes *= 4) measure(sides, which, bytes);
  }
  return MPI_Finalize();
}
