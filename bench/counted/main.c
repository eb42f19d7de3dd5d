/* Counts what warm calls on ordinary buffers cost over verbs, for bench/compare --rdma. As in paired.c, a preload takes
 * the MPI_ calls and leaves the PMPI_ calls.
 *
 *   counted [copies] [instructions] [wire FILE]
 *
 * FILE is the port's counter of what it has sent. Prints "count,what,call,preloaded,plain". A wrong result ends the
 * job, as does a call that posts no work request. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "probes.h"

enum Call { BARRIER, BROADCAST, BROADCAST_ROOT, ALLREDUCE, ALLGATHER, ALLTOALL, CALLS };
static const char* const kNames[CALLS] = {"barrier",   "broadcast", "broadcast at the root",
                                          "allreduce", "allgather", "alltoall"};
enum { kLarge = 1 << 20, kSmall = 8, kPeriod = 251, kPauseMicroseconds = 20000 };
#define OF(name) (plain ? PMPI_##name : MPI_##name)

static int rank, size, plain, turn;
static float *inputs[2], *outputs[2]; /* each side has its own, so that one's cache of pins leaves the other's alone */

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "counted: rank %d, %s: %s\n", rank, plain ? "PMPI" : "MPI", what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static int root_of(enum Call which) { return which == BROADCAST; }
static float element(int of_rank, int index) { return (float)(index % kPeriod + of_rank + turn); }

static float expected(enum Call which, int index, int part) {
  const int ranks = size * (size - 1) / 2;
  if (which == ALLREDUCE) return size * element(0, index) + (float)ranks;
  if (which < ALLREDUCE) return element(root_of(which), index);
  return element(index / part, index % part + (which == ALLTOALL ? rank * part : 0));
}

static void fill(int bytes) {
  ++turn;
  for (int index = 0; index < bytes / (int)sizeof(float); ++index) inputs[plain][index] = element(rank, index);
}

static void call(enum Call which, int bytes) {
  const int count = bytes / (int)sizeof(float), part = count / size;
  float *in = inputs[plain], *out = outputs[plain];
  switch (which) {
    case BARRIER: OF(Barrier)(MPI_COMM_WORLD); break;
    case ALLREDUCE: OF(Allreduce)(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); break;
    case ALLGATHER: OF(Allgather)(in, part, MPI_FLOAT, out, part, MPI_FLOAT, MPI_COMM_WORLD); break;
    case ALLTOALL: OF(Alltoall)(in, part, MPI_FLOAT, out, part, MPI_FLOAT, MPI_COMM_WORLD); break;
    default: OF(Bcast)(in, count, MPI_FLOAT, root_of(which), MPI_COMM_WORLD);
  }
}

static void check(enum Call which, int bytes) {
  const int count = bytes / (int)sizeof(float);
  const float* const result = which < ALLREDUCE ? inputs[plain] : outputs[plain];
  for (int index = 0; which != BARRIER && index < count; ++index)
    require(result[index] == expected(which, index, count / size), "a result is wrong");
}

static void repeat(enum Call which, int bytes, int calls) {
  for (; calls > 0; --calls) fill(bytes), call(which, bytes), check(which, bytes);
}

static long total(long own) {
  PMPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  return own;
}

/* The index of the median. */
static int middle(const long* values, int count) {
  for (int index = 0;; ++index) {
    int below = 0, above = 0;
    for (int other = 0; other < count; ++other)
      below += values[other]<values[index], above += values[other]> values[index];
    if (below <= count / 2 && above <= count / 2) return index;
  }
}

static void print(const char* what, enum Call which, const double sides[2]) {
  if (rank == 0) printf("count,%s,%s,%.2f,%.2f\n", what, kNames[which], sides[0], sides[1]);
}

/* The pause lets every rank leave the barrier, which would otherwise do some of the call's work unseen. */
static void count_copies(enum Call which) {
  enum { kWarming = 4, kSamples = 3 };
  double kib[2], posts[2];
  for (plain = 0; plain < 2; ++plain) {
    long copied[kSamples], requests[kSamples];
    repeat(which, kLarge, kWarming);
    for (int sample = 0; sample < kSamples; ++sample) {
      fill(kLarge), call(BARRIER, 0), usleep(3 * kPauseMicroseconds);
      copied[sample] = -bytes_copied(), requests[sample] = -work_requests();
      call(which, kLarge);
      copied[sample] += bytes_copied(), requests[sample] += work_requests();
      check(which, kLarge);
      copied[sample] = total(copied[sample]), requests[sample] = total(requests[sample]);
      require(requests[sample] > 0, "the call did not use verbs");
    }
    kib[plain] = (double)copied[middle(copied, kSamples)] / 1024;
    posts[plain] = (double)requests[middle(requests, kSamples)];
  }
  print("copied", which, kib), print("requests", which, posts);
}

static long settled_counter(const char* path) {
  long value = 0;
  usleep(3 * kPauseMicroseconds);
  FILE* const file = fopen(path, "r");
  require(file && fscanf(file, "%ld", &value) == 1 && fclose(file) == 0, "cannot read the port's counter");
  usleep(3 * kPauseMicroseconds);
  return value;
}

/* A mean, so that it has its share of credits. Other traffic only adds, so the least batch is the truest. */
static void count_wire(const char* path) {
  enum { kBatches = 3, kCalls = 512 };
  double least[2];
  for (plain = 0; plain < 2; ++plain) {
    repeat(ALLREDUCE, kSmall, kCalls);
    for (int batch = 0; batch < kBatches; ++batch) {
      const long before = settled_counter(path), requests = work_requests();
      repeat(ALLREDUCE, kSmall, kCalls);
      require(work_requests() - requests >= kCalls, "the call did not use verbs");
      const double mean = (double)total(settled_counter(path) - before) / kCalls;
      if (batch == 0 || mean < least[plain]) least[plain] = mean;
    }
  }
  print("wire", ALLREDUCE, least);
}

/* Rank 0 arrives last, and finds its peer's message waiting. The peer pauses too, or the barrier might take that in.
 * And it sends nothing more until it is told, or the counted call would take in the next barrier's message.
 * After a long pause the preload's helper thread has polled the message, and after a short one nobody has. */
static void count_instructions(enum Call which, int polled) {
  enum { kWarming = 300, kShortPauseMicroseconds = 3000 };
  const unsigned peers_pause = polled ? kPauseMicroseconds : kShortPauseMicroseconds;
  double medians[2];
  for (plain = 0; plain < 2; ++plain) {
    long counts[kSlots] = {0};
    const long requests = work_requests();
    repeat(which, kSmall, kWarming);
    require(total(work_requests() - requests) >= kWarming, "the call did not use verbs");
    for (int slot = 0; slot < kSlots; ++slot) {
      fill(kSmall), call(BARRIER, 0), usleep((rank == 0 ? 4 : 1) * peers_pause);
      if (rank == 0) start_stepping(slot, plain ? "/libtutti" : NULL); /* the preload forwards PMPI_ calls */
      call(which, kSmall);
      if (rank == 0) counts[slot] = stop_stepping();
      check(which, kSmall);
      if (rank == 0) PMPI_Send(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
      if (rank == 1) PMPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    medians[plain] = (double)counts[middle(counts, kSlots)];
    if (rank == 0 && polled) print_steps(middle(counts, kSlots), plain ? "PMPI" : "MPI", kNames[which]);
  }
  if (medians[0] > 0) print(polled ? "instructions" : "unpolled", which, medians);
}

int main(int argc, char** argv) {
  char own[32];
  snprintf(own, sizeof own, "%d", getpid());
  setenv("TUTTI_HOST_ID", own, 1); /* so that it plans for a rank on each host, as the rivals are told to */
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (int side = 0; side < 2; ++side) {
    inputs[side] = malloc(kLarge), outputs[side] = malloc(kLarge);
    require(inputs[side] && outputs[side], "out of memory");
  }
  for (char** word = argv + 1; *word; ++word) {
    if (strcmp(*word, "copies") == 0) {
      count_copies(BROADCAST), count_copies(ALLREDUCE), count_copies(ALLGATHER);
    } else if (strcmp(*word, "instructions") == 0) {
      for (enum Call which = BARRIER; which < CALLS; ++which)
        count_instructions(which, 1), count_instructions(which, 0);
    } else {
      require(strcmp(*word, "wire") == 0 && word[1], "there is no such count");
      count_wire(*++word);
    }
  }
  return MPI_Finalize();
}
