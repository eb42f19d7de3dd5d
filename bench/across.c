/* A plain MPI timing program, for bench/compare --hosts. MPI_ calls, which a preload takes, and PMPI_ calls, which it
 * does not, take turns in the same processes.
 *
 *   across CALL[,CALL...] BYTES...
 *
 * Prints "call,bytes,preloaded,plain" for each pair of calls, in microseconds. The bytes are those of the whole vector.
 * A time runs from the first rank's start to the last one's end, so the hosts must share a clock, as those of
 * scripts/cluster do. The data is new in each call and does not compress. A wrong element ends the job. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum Call { ALLREDUCE, REDUCE, BROADCAST, ALLGATHER, ALLTOALL, REDUCE_SCATTER, GATHER, SCATTER, CALLS };
static const char* const kNames[CALLS] = {"allreduce", "reduce",         "broadcast", "allgather",
                                          "alltoall",  "reduce_scatter", "gather",    "scatter"};

struct Work {
  enum Call call;
  int part; /* elements for each rank */
  unsigned *in, *out;
};

static int rank, size;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "across: rank %d: %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static double microseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

static unsigned noise(unsigned value) {
  value *= 0x9e3779b1U;
  value = (value ^ value >> 15) * 0x85ebca77U;
  return value ^ value >> 13;
}

/* Of the sum over ranks `first` to `end`. The terms cancel, so it is quick to check, and no partial sum compresses. */
static unsigned element(unsigned index, unsigned first, unsigned end) {
  return noise(index + (end << 24)) - noise(index + (first << 24));
}

static void call(const struct Work* work, int plain) {
#define RUN(name, ...) (plain ? PMPI_##name : MPI_##name)(__VA_ARGS__, MPI_COMM_WORLD)
  const int part = work->part, count = part * size;
  unsigned *in = work->in, *out = work->out;
  switch (work->call) {
    case ALLREDUCE: RUN(Allreduce, in, out, count, MPI_UNSIGNED, MPI_SUM); break;
    case REDUCE: RUN(Reduce, in, out, count, MPI_UNSIGNED, MPI_SUM, 0); break;
    case BROADCAST: RUN(Bcast, in, count, MPI_UNSIGNED, 0); break;
    case ALLGATHER: RUN(Allgather, in, part, MPI_UNSIGNED, out, part, MPI_UNSIGNED); break;
    case ALLTOALL: RUN(Alltoall, in, part, MPI_UNSIGNED, out, part, MPI_UNSIGNED); break;
    case REDUCE_SCATTER: RUN(Reduce_scatter_block, in, out, part, MPI_UNSIGNED, MPI_SUM); break;
    case GATHER: RUN(Gather, in, part, MPI_UNSIGNED, out, part, MPI_UNSIGNED, 0); break;
    default: RUN(Scatter, in, part, MPI_UNSIGNED, out, part, MPI_UNSIGNED, 0);
  }
}

static int correct(const struct Work* work, unsigned salt) {
  const enum Call which = work->call;
  if (rank != 0 && (which == REDUCE || which == GATHER)) return 1;
  const int scatters = which == REDUCE_SCATTER || which == SCATTER;
  const int gathers = which == ALLGATHER || which == GATHER || which == ALLTOALL;
  const int sums = which == ALLREDUCE || which == REDUCE || which == REDUCE_SCATTER;
  const unsigned* result = which == BROADCAST ? work->in : work->out;
  for (int from = 0; from < (scatters ? 1 : size); ++from) {
    const unsigned first = work->part * (scatters || which == ALLTOALL ? rank : gathers ? 0 : from);
    const unsigned source = gathers ? from : 0, end = sums ? (unsigned)size : source + 1;
    for (int index = 0; index < work->part; ++index)
      if (*result++ != element(first + index + salt, source, end)) return 0;
  }
  return 1;
}

/* The check comes after every rank's time is in, as it would take a core from those still in the call. */
static double time_one(const struct Work* work, int plain) {
  static unsigned salt;
  ++salt;
  for (int index = 0; index < work->part * size; ++index) work->in[index] = element(index + salt, rank, rank + 1);
  PMPI_Barrier(MPI_COMM_WORLD);
  double span[2] = {-microseconds(), 0};
  call(work, plain);
  span[1] = microseconds();
  PMPI_Allreduce(MPI_IN_PLACE, span, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  require(correct(work, salt), "a result is wrong");
  return span[0] + span[1];
}

static void measure(enum Call which, long bytes) {
  require(bytes > 0 && bytes <= 1L << 30, "a size must be from 1 B to 1 GiB");
  const long row = (long)sizeof(unsigned) * size, part = (bytes + row - 1) / row;
  const struct Work work = {which, (int)part, malloc(part * row), malloc(part * row)};
  require(work.in && work.out, "out of memory");
  const int pairs = bytes < 40000 ? 31 : bytes < 1 << 20 ? 7 : 3;
  for (int pair = 0; pair <= pairs; ++pair) {
    double times[2];
    for (int turn = pair; turn < pair + 2; ++turn) times[turn % 2] = time_one(&work, turn % 2);
    /* The first pair makes the connections. */
    if (rank == 0 && pair > 0) printf("%s,%ld,%.1f,%.1f\n", kNames[which], bytes, times[0], times[1]);
  }
  free(work.in);
  free(work.out);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  require(argc > 2, "usage: across CALL[,CALL...] BYTES...");
  /* Lines that were sent at once would queue at a port, ahead of the next call. */
  setvbuf(stdout, NULL, _IOFBF, 1 << 20);
  char* rest = NULL;
  for (char* name = strtok_r(argv[1], ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
    enum Call which = ALLREDUCE;
    while (which < CALLS && strcmp(name, kNames[which]) != 0) ++which;
    require(which < CALLS, "there is no such call");
    for (int argument = 2; argument < argc; ++argument) measure(which, strtol(argv[argument], NULL, 10));
  }
  fflush(stdout);
  return MPI_Finalize();
}
