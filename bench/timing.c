/* A plain MPI timing program, for bench/compare. Built with -DNATIVE, it makes the same calls through Tutti's own
 * interface on buffers from tutti_alloc.
 *
 *   timing CALL...
 *
 * Prints "call,inputs,bytes,microseconds" for 8 B to 64 MiB, where the bytes are those of the whole vector. As in OSU's
 * benchmarks, each call is timed on its own after a barrier, and the time is the mean over calls and ranks. Inputs are
 * either unchanged or rewritten before each call. A wrong result ends the job. */
#define _POSIX_C_SOURCE 200809L
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum Call { ALLREDUCE, BROADCAST, REDUCE_SCATTER, ALLGATHER, ALLTOALL, BARRIER, CALLS };
static const char* const kNames[CALLS] = {"allreduce", "broadcast", "reduce_scatter",
                                          "allgather", "alltoall",  "barrier"};
enum { kMostBytes = 64 << 20, kPeriod = 1021 };
static const double kSecondsPerSize = 0.015;

static int rank, size;
static float *in, *out;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "timing: rank %d: %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

#ifdef NATIVE
#include <tutti/mpi.h>
static tutti_comm* comm;

static void call(enum Call which, int count) {
  const int part = count / size;
  const tutti_status status = which == ALLREDUCE   ? tutti_allreduce(comm, in, out, count, TUTTI_FLOAT32, TUTTI_SUM)
                              : which == BARRIER   ? tutti_barrier(comm)
                              : which == BROADCAST ? tutti_broadcast(comm, rank ? out : in, count, TUTTI_FLOAT32, 0)
                              : which == REDUCE_SCATTER
                                  ? tutti_reduce_scatter(comm, in, out, part, TUTTI_FLOAT32, TUTTI_SUM)
                              : which == ALLGATHER ? tutti_allgather(comm, in, out, part, TUTTI_FLOAT32)
                                                   : tutti_alltoall(comm, in, out, part, TUTTI_FLOAT32);
  if (status != TUTTI_OK) require(0, tutti_last_error());
}

static float* allocate(void) {
  void* data = NULL;
  if ((!comm && tutti_init_mpi(MPI_COMM_WORLD, NULL, &comm)) || tutti_alloc(kMostBytes, &data))
    require(0, tutti_last_error());
  return data;
}
#else
static void call(enum Call which, int count) {
  const int part = count / size;
  switch (which) {
    case ALLREDUCE: MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); break;
    case BROADCAST: MPI_Bcast(rank ? out : in, count, MPI_FLOAT, 0, MPI_COMM_WORLD); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(in, out, part, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); break;
    case ALLGATHER: MPI_Allgather(in, part, MPI_FLOAT, out, part, MPI_FLOAT, MPI_COMM_WORLD); break;
    case ALLTOALL: MPI_Alltoall(in, part, MPI_FLOAT, out, part, MPI_FLOAT, MPI_COMM_WORLD); break;
    default: MPI_Barrier(MPI_COMM_WORLD);
  }
}

static float* allocate(void) {
  void* data = NULL;
  require(posix_memalign(&data, 4096, kMostBytes) == 0, "out of memory");
  return data;
}
#endif

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Element i of rank r is i % kPeriod + r + turn. */
static void write_input(enum Call which, int count, int turn) {
  const int length = which == ALLGATHER ? count / size : which == BROADCAST && rank ? 0 : count;
  for (int start = 0; start < length; start += kPeriod) {
    const int end = length - start < kPeriod ? length - start : kPeriod;
    for (int i = 0; i < end; ++i) in[start + i] = (float)(i + rank + turn);
  }
}

/* Whether `count` results are factor * (i % kPeriod) + offset, for i from `first`. */
static int follows(const float* results, int count, int first, int factor, int offset) {
  int wrong = 0;
  for (int done = 0, phase = first % kPeriod; done < count; done += kPeriod - phase, phase = 0) {
    const int end = count - done < kPeriod - phase ? count - done : kPeriod - phase;
    for (int i = 0; i < end; ++i) wrong |= results[done + i] != (float)(factor * (phase + i) + offset);
  }
  return !wrong;
}

static int correct(enum Call which, int count, int turn) {
  const int part = count / size, sum = size * (size - 1) / 2 + size * turn;
  if (which == ALLREDUCE) return follows(out, count, 0, size, sum);
  if (which == REDUCE_SCATTER) return follows(out, part, rank * part, size, sum);
  if (which == BROADCAST) return follows(rank ? out : in, count, 0, 1, turn);
  for (int from = 0; from < size; ++from)
    if (!follows(out + (size_t)from * part, part, which == ALLTOALL ? rank * part : 0, 1, from + turn)) return 0;
  return 1;
}

static double timed(enum Call which, int count, int rewrite, int calls, int* turn) {
  double total = 0;
  for (int done = 0; done < calls; ++done) {
    if (rewrite) write_input(which, count, *turn = (*turn + 1) % 1000);
    call(BARRIER, 0);
    const double start = now();
    call(which, count);
    total += now() - start;
  }
  return total / calls;
}

static void measure(enum Call which, int bytes) {
  static int turn;
  const int count = bytes / (int)sizeof(float);
  write_input(which, count, turn = (turn + 1) % 1000);
  timed(which, count, 0, 1, &turn);
  double warming = 0;
  int calls = 0;
  for (int batch = 1; warming < kSecondsPerSize / 4; batch *= 2) {
    const double start = now();
    timed(which, count, 0, calls = batch, &turn);
    warming = now() - start;
    PMPI_Bcast(&warming, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  }
  calls = 2 + (int)(kSecondsPerSize * calls / warming);
  for (int rewrite = 0; rewrite < 1 + (which != BARRIER); ++rewrite) {
    double mine = timed(which, count, rewrite, calls, &turn), sum = 0;
    PMPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    require(correct(which, count, turn), "a result is wrong");
    if (rank == 0)
      printf("%s,%s,%d,%.4f\n", kNames[which], rewrite ? "rewritten" : "unchanged", bytes, sum / size * 1e6);
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  in = memset(allocate(), 0, kMostBytes);
  out = memset(allocate(), 0, kMostBytes);
  for (int argument = 1; argument < argc; ++argument) {
    enum Call which = ALLREDUCE;
    while (which < CALLS && strcmp(argv[argument], kNames[which]) != 0) ++which;
    require(which < CALLS, "there is no such call");
    if (which == BARRIER) measure(which, 0);
    for (int bytes = 8; which != BARRIER && bytes <= kMostBytes; bytes *= bytes < kMostBytes / 2 ? 4 : 2)
      measure(which, bytes);
  }
#ifdef NATIVE
  tutti_destroy(comm);
#endif
  return MPI_Finalize();
}
