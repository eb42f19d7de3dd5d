/* Alltoallv and alltoallw whose parts change from call to call. Then it prints the TCP segments that a tiny one takes.
 */
#define _GNU_SOURCE
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "tests/mpi/expect.h"

enum { kMostRanks = 16, kSlot = 3000, kTinyCalls = 100 };
enum Pattern { kTiny, kRagged, kOneLong, kRing, kPatterns };
enum Form { kExact, kShort, kInPlace, kSpaced, kForms };

static int rank, size, in[2 * kMostRanks * kSlot], out[2 * kMostRanks * kSlot];

/* The same in both directions. */
static int count_between(int one, int other, enum Pattern pattern, int call) {
  if (pattern == kRagged) return (one * other + call) % 23;
  if (pattern == kRing) return (one + 1) % size == other || (other + 1) % size == one ? 5 : 0;
  return pattern == kOneLong && one + other == size ? kSlot - call : 2;
}

static int value(int from, int to, int index, int call) {
  return ((index * 1000 + call) * kMostRanks + from) * kMostRanks + to;
}

static void exchange(enum Pattern pattern, enum Form form, int call) {
  const int stride = form == kSpaced ? 2 : 1;
  int sent[kMostRanks], slots[kMostRanks], starts[kMostRanks], bytes[kMostRanks];
  MPI_Datatype spaced, types[kMostRanks];
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  for (int peer = 0; peer < size; ++peer) {
    sent[peer] = count_between(rank, peer, pattern, call);
    slots[peer] = form == kShort && sent[peer] ? kSlot : sent[peer];
    starts[peer] = (size - 1 - peer) * 2 * kSlot;
    bytes[peer] = starts[peer] * (int)sizeof(int);
    types[peer] = spaced;
    for (int index = 0; index < 2 * kSlot; ++index) out[starts[peer] + index] = -1;
    for (int index = 0; index < sent[peer]; ++index)
      (form == kInPlace ? out : in)[starts[peer] + index * stride] = value(rank, peer, index, call);
  }
  if (form == kSpaced)
    MPI_Alltoallw(in, sent, bytes, types, out, slots, bytes, types, MPI_COMM_WORLD);
  else
    MPI_Alltoallv(form == kInPlace ? MPI_IN_PLACE : in, sent, starts, MPI_INT, out, slots, starts, MPI_INT,
                  MPI_COMM_WORLD);
  for (int peer = 0; peer < size; ++peer)
    for (int at = 0; at < 2 * kSlot; ++at)
      EXPECT(out[starts[peer] + at] ==
             (at % stride == 0 && at / stride < sent[peer] ? value(peer, rank, at / stride, call) : -1));
  MPI_Type_free(&spaced);
}

static long segments_sent(void) {
  long total = 0;
  for (int socket = 0; socket < 1024; ++socket) {
    struct tcp_info info;
    socklen_t length = sizeof info;
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length) == 0) total += info.tcpi_data_segs_out;
  }
  PMPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  return total;
}

/* One rank has no room for what it is sent. */
static void too_long(void) {
  int counts[kMostRanks], slots[kMostRanks], starts[kMostRanks], class = 0;
  for (int peer = 0; peer < size; ++peer)
    counts[peer] = 2, slots[peer] = 2 - (rank == 0 && peer == 1), starts[peer] = 2 * peer;
  out[3] = -1;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Error_class(MPI_Alltoallv(in, counts, starts, MPI_INT, out, slots, starts, MPI_INT, MPI_COMM_WORLD), &class);
  EXPECT(rank == 0 ? class == MPI_ERR_TRUNCATE && out[3] == -1 : class == MPI_SUCCESS);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  EXPECT(size <= kMostRanks);
  for (int call = 0; call < 3 * kPatterns * kForms * 2; ++call)
    exchange(call / (2 * kForms) % kPatterns, call % kForms, call);
  for (int call = 0; call < 20; ++call) exchange(kTiny, kExact, call);
  const long before = segments_sent();
  for (int call = 0; call < kTinyCalls; ++call) exchange(kTiny, call % kForms, call);
  const long segments = segments_sent() - before;
  too_long();
  if (rank == 0) printf("%ld segments for a call\n", segments / kTinyCalls);
  return MPI_Finalize();
}
