/* answers CHECK...: programs that lean on what Open MPI and MPICH do beyond the standard's promises. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/mpi/expect.h"

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define PERSISTENT(Name) MPI_##Name##_init
#else
#include <mpi-ext.h>
#define PERSISTENT(Name) MPIX_##Name##_init
#endif

#define WORLD MPI_COMM_WORLD
enum { kBlocking, kNonblocking, kPersistent, kForms, kMostRanks = 16 };

static int rank, size;
static MPI_Request request;

#define IN_FORM(form, Name, name, ...)                                                        \
  do {                                                                                        \
    if ((form) == kBlocking) MPI_##Name(__VA_ARGS__, WORLD);                                  \
    if ((form) == kNonblocking) MPI_I##name(__VA_ARGS__, WORLD, &request);                    \
    if ((form) == kPersistent) PERSISTENT(Name)(__VA_ARGS__, WORLD, MPI_INFO_NULL, &request); \
    if ((form) == kPersistent) MPI_Start(&request);                                           \
    if ((form) != kBlocking) MPI_Wait(&request, MPI_STATUS_IGNORE);                           \
    if ((form) == kPersistent) MPI_Request_free(&request);                                    \
  } while (0)

static int* filled(size_t count, int first, int step) {
  int* data = malloc(count * sizeof(int) + 1);
  for (size_t index = 0; index < count; ++index) data[index] = first + step * (int)index;
  return data;
}

static int sum_of_ones(MPI_Comm comm) {
  int sum = 1;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
  return sum;
}

/* ---- User ops ---- */

static int vector_length, vector_stride;

/* The first element is the score of the whole vector. */
static void keep_best(void* in, void* inout, int* count, MPI_Datatype* type) {
  (void)type;
  EXPECT(*count == vector_length);
  if (*(int*)in >= *(int*)inout) return;
  for (int index = 0; index < *count * vector_stride; index += vector_stride) ((int*)inout)[index] = ((int*)in)[index];
}

static void whole_vectors(void) {
  MPI_Op op;
  MPI_Datatype spaced;
  MPI_Op_create(keep_best, 0, &op);
  MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced);
  MPI_Type_commit(&spaced);
  static const int kLengths[] = {400, 9000, 1 << 18};
  for (int trial = 0; trial < 3 * 2 * kForms * 4; ++trial) {
    const int count = vector_length = kLengths[trial % 3], stride = vector_stride = 1 + trial / 3 % 2;
    const int form = trial / 6 % kForms, call = trial / 6 / kForms;
    if (count > 9000 && form != kBlocking) continue;
    MPI_Datatype type = stride == 1 ? MPI_INT : spaced;
    int *in = filled(2 * (size_t)count, 1000 - rank, 1), *out = filled(2 * (size_t)count, -1, 0);
    in[0] = rank;
    if (call == 0) IN_FORM(form, Allreduce, allreduce, in, out, count, type, op);
    if (call == 1) IN_FORM(form, Reduce, reduce, in, out, count, type, op, 0);
    if (call == 2) IN_FORM(form, Scan, scan, in, out, count, type, op);
    if (call == 3) IN_FORM(form, Exscan, exscan, in, out, count, type, op);
    const int receives = call == 1 ? rank == 0 : call != 3 || rank > 0;
    for (int index = 1; receives && index < count * stride; ++index)
      EXPECT(out[index] == (index % stride ? -1 : 1000 + index));
    free(in), free(out);
  }
  MPI_Type_free(&spaced);
  MPI_Op_free(&op);
}

static void add_first(void* in, void* inout, int* count, MPI_Datatype* type) {
  (void)count, (void)type;
  *(int*)inout += *(int*)in;
}

static long peak_kib(void) {
  struct rusage usage;
  return getrusage(RUSAGE_SELF, &usage), usage.ru_maxrss;
}

/* MPI's own call sets the peak, which varies by the one element that may arrive before its receive. */
static void huge_element(void) {
  enum { kInts = 2500000 };
  MPI_Op op;
  MPI_Datatype element;
  MPI_Op_create(add_first, 0, &op);
  MPI_Type_contiguous(kInts, MPI_INT, &element);
  MPI_Type_commit(&element);
  int *in = filled(kInts, 1, 0), *out = filled(kInts, 0, 0);
  for (int turn = 0; turn < 2; ++turn) PMPI_Allreduce(in, out, 1, element, op, WORLD);
  const long before = peak_kib();
  MPI_Allreduce(in, out, 1, element, op, WORLD);
  EXPECT(out[0] == size && peak_kib() - before < 15 << 10);
  free(in), free(out);
}

static void in_place_tail(void) {
  static const int kCounts[] = {1, 700, 300000};
  for (int trial = 0; trial < 3 * 2 * kForms; ++trial) {
    const int varied = trial / 3 % 2, form = trial / 6;
    int counts[kMostRanks], total = 0, start = 0;
    for (int peer = 0; peer < size; total += counts[peer++]) {
      counts[peer] = kCounts[trial % 3] + varied * peer;
      if (peer == rank) start = total;
    }
    int* data = filled(total, rank, 1);
    if (varied) IN_FORM(form, Reduce_scatter, reduce_scatter, MPI_IN_PLACE, data, counts, MPI_INT, MPI_SUM);
    if (!varied)
      IN_FORM(form, Reduce_scatter_block, reduce_scatter_block, MPI_IN_PLACE, data, counts[0], MPI_INT, MPI_SUM);
    for (int index = 0; index < total; ++index)
      EXPECT(data[index] == (index < counts[rank] ? size * (start + index) + size * (size - 1) / 2 : index + rank));
    free(data);
  }
}

/* ---- Short parts ---- */

enum {
  kBcast,
  kGather,
  kGatherv,
  kScatter,
  kScatterv,
  kAlltoall,
  kAlltoallv,
  kAlltoallw,
  kAllgather,
  kAllgatherv,
  kCalls
};

/* Rank `only` sends `sent` ints for slots of `slot`, and the others fill theirs; or with -1, all send so few. */
static void move_short(int call, int form, int slot, int sent, int only, int stride) {
  const int rooted_out = call == kBcast || call == kScatter || call == kScatterv, root = size - 1;
  const int mine = rooted_out || only < 0 || only == rank ? sent : slot;
  int sends[kMostRanks], slots[kMostRanks], from[kMostRanks], to[kMostRanks];
  MPI_Datatype type = MPI_INT, ints[kMostRanks], types[kMostRanks];
  if (stride > 1) MPI_Type_create_resized(MPI_INT, 0, stride * (MPI_Aint)sizeof(int), &type), MPI_Type_commit(&type);
  for (int peer = 0; peer < size; ++peer) {
    const int unit = call == kAlltoallw ? sizeof(int) : 1;
    sends[peer] = mine, slots[peer] = slot, ints[peer] = MPI_INT, types[peer] = type;
    from[peer] = peer * mine * unit, to[peer] = peer * slot * (unit > 1 ? unit * stride : 1);
  }
  int *in = filled((size_t)size * mine, rank, kMostRanks), *out = filled((size_t)size * slot * stride, -1, 0);
  if (call == kBcast && rank == root) IN_FORM(form, Bcast, bcast, in, sent, MPI_INT, root);
  if (call == kBcast && rank != root) IN_FORM(form, Bcast, bcast, out, slot, type, root);
  if (call == kGather) IN_FORM(form, Gather, gather, in, mine, MPI_INT, out, slot, type, root);
  if (call == kGatherv) IN_FORM(form, Gatherv, gatherv, in, mine, MPI_INT, out, slots, to, type, root);
  if (call == kScatter) IN_FORM(form, Scatter, scatter, in, mine, MPI_INT, out, slot, type, root);
  if (call == kScatterv) IN_FORM(form, Scatterv, scatterv, in, sends, from, MPI_INT, out, slot, type, root);
  if (call == kAlltoall) IN_FORM(form, Alltoall, alltoall, in, mine, MPI_INT, out, slot, type);
  if (call == kAlltoallv) IN_FORM(form, Alltoallv, alltoallv, in, sends, from, MPI_INT, out, slots, to, type);
  if (call == kAlltoallw) IN_FORM(form, Alltoallw, alltoallw, in, sends, from, ints, out, slots, to, types);
  if (call == kAllgather) IN_FORM(form, Allgather, allgather, in, mine, MPI_INT, out, slot, type);
  if (call == kAllgatherv) IN_FORM(form, Allgatherv, allgatherv, in, mine, MPI_INT, out, slots, to, type);

  const int receives = call == kBcast ? rank != root : (call != kGather && call != kGatherv) || rank == root;
  for (int part = 0; receives && part < (rooted_out ? 1 : size); ++part) {
    const int sender = rooted_out ? root : part, length = rooted_out || only < 0 || only == sender ? sent : slot;
    const int first = call >= kScatter && call <= kAlltoallw ? rank * length : 0;
    const int* got = out + (size_t)part * slot * stride;
    /* A broadcast's forwarders pass on their whole slot. */
    for (int index = 0; index < (call == kBcast && size > 2 ? length : slot) * stride; ++index) {
      const int item = index / stride,
                wanted = index % stride || item >= length ? -1 : sender + kMostRanks * (first + item);
      if (got[index] != wanted)
        fprintf(stderr, "call %d, form %d: %d of %d from rank %d\n", call, form, length, slot, sender);
      EXPECT(got[index] == wanted);
    }
  }
  if (stride > 1) MPI_Type_free(&type);
  free(in), free(out);
}

static void short_parts(void) {
  static const int kSizes[][2] = {{2, 1}, {5000, 3}, {50000, 40001}};
  for (int call = 0; call < kCalls; ++call)
    for (int form = 0; form < kForms; ++form)
      for (int trial = 0; trial < 3 * 3 * 2; ++trial)
        move_short(call, form, kSizes[trial % 3][0], kSizes[trial % 3][1], (int[]){-1, 0, size - 1}[trial / 3 % 3],
                   1 + trial / 9);
}

/* Long enough to be attached, to go in blocks, and for a v form to end at and after the edge of its first block. */
static void long_short_parts(void) {
  for (int call = 0; call < kCalls; ++call)
    for (int stride = 1; stride <= 2; ++stride) move_short(call, kBlocking, 400000, 300001, 0, stride);
  const int block = (32 << 20) / size / (int)sizeof(int);
  for (int trial = 0; trial < 3; ++trial)
    move_short(kScatterv, kBlocking, block + 9, (int[]){7, block, block + 5}[trial], 0, 1 + trial % 2);
}

/* The rank that only sends has gone on to later calls by the time that the other looks. */
static void long_parts(void) {
  int in[2 * kMostRanks] = {0}, out[2 * kMostRanks];
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  if (rank == 1) usleep(100000);
  const int code = getenv("GATHER") ? MPI_Gather(in, rank ? 1 : 2, MPI_INT, out, 1, MPI_INT, 1, WORLD)
                                    : MPI_Scatter(in, 2, MPI_INT, out, rank ? 1 : 2, MPI_INT, 0, WORLD);
  EXPECT(code != MPI_SUCCESS || MPI_Barrier(WORLD) != MPI_SUCCESS);
}

static void short_operand(void) {
  int in[2] = {0}, out[2];
  MPI_Op op;
  MPI_Op_create(add_first, 1, &op);
  MPI_Reduce(in, out, rank ? 1 : 2, MPI_INT, op, 0, WORLD);
  MPI_Barrier(WORLD);
}

/* Only one rank makes each call that has no data. */
static void skipped_empty_calls(void) {
  int in = 1, out = 0, none[kMostRanks] = {0};
  for (int only = 0; only < size; ++only) {
    if (rank == only) {
      MPI_Bcast(&in, 0, MPI_INT, 0, WORLD);
      MPI_Reduce(&in, &out, 0, MPI_INT, MPI_SUM, 0, WORLD);
      MPI_Gather(&in, 0, MPI_INT, &out, 0, MPI_INT, 0, WORLD);
      MPI_Scatter(&in, 0, MPI_INT, &out, 0, MPI_INT, 0, WORLD);
      MPI_Allgather(&in, 0, MPI_INT, &out, 0, MPI_INT, WORLD);
      MPI_Allgatherv(&in, 0, MPI_INT, &out, none, none, MPI_INT, WORLD);
      MPI_Alltoall(&in, 0, MPI_INT, &out, 0, MPI_INT, WORLD);
    }
    MPI_Allreduce(&in, &out, 1, MPI_INT, MPI_SUM, WORLD);
    EXPECT(out == size);
  }
}

/* Rank 0 sends what rank 1 is waiting for only after many calls that rank 1 has yet to make. */
static void far_ahead(void) {
  const double start = MPI_Wtime();
  for (int round = 0, in = 1, out = 0; round < 14; ++round) {
    if (rank == 1) MPI_Recv(&out, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    for (int call = 0; call < 1400; ++call) MPI_Reduce(&in, &out, 1, MPI_INT, MPI_SUM, 1, WORLD);
    if (rank == 0) MPI_Send(&in, 1, MPI_INT, 1, 0, WORLD);
    EXPECT(rank != 1 || out == size);
    MPI_Barrier(WORLD);
  }
  EXPECT(MPI_Wtime() - start < 8);
}

/* Rank 0 alone has arguments that are odd, and that MPI does not look at. */
static void odd_arguments_on_one_rank(void) {
  int counts[kMostRanks] = {0}, starts[kMostRanks], all[kMostRanks] = {0};
  for (int peer = 0; peer < size; ++peer) counts[peer] = peer > 0, starts[peer] = peer;
#ifdef MPICH
  MPI_Gatherv(rank ? &rank : MPI_IN_PLACE, rank > 0, rank ? MPI_INT : MPI_DATATYPE_NULL, all, counts, starts, MPI_INT,
              1, WORLD);
#else
  MPI_Gatherv(rank ? &rank : NULL, rank > 0, MPI_INT, all, counts, starts, MPI_INT, 1, WORLD);
#endif
  EXPECT(rank != 1 || all[size - 1] == size - 1);
}

/* ---- Symbols and handles ---- */

static void* mpi_library(void) {
  Dl_info mpi;
  EXPECT(dladdr(dlsym(RTLD_DEFAULT, "PMPI_Comm_rank"), &mpi));
  return dlopen(mpi.dli_fname, RTLD_NOW);
}
#define BY_HANDLE(name) ((__typeof__(name)*)dlsym(mpi_library(), #name))

#if MPI_VERSION < 4
extern int MPI_Allreduce_c(const void*, void*, MPI_Count, MPI_Datatype, MPI_Op, MPI_Comm) __attribute__((weak));
#endif

static void weak_symbols(void) {
  static const char* const kNames[] = {"MPI_Allreduce_c",
                                       "PMPI_Ibcast_c",
                                       "MPI_Barrier_init",
                                       "MPIX_Barrier_init",
                                       "MPI_Neighbor_alltoallw_init_c",
                                       "MPI_Comm_idup_with_info",
                                       "MPI_Isendrecv",
                                       "PMPI_Isendrecv_replace",
                                       "MPI_Request_get_status_all",
                                       NULL};
  for (const char* const* name = kNames; *name; ++name)
    EXPECT(!dlsym(RTLD_DEFAULT, *name) == !dlsym(mpi_library(), *name));
  int sum = 1;
  __typeof__(MPI_Allreduce_c)* volatile large = MPI_Allreduce_c;
  large ? large(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD)
        : MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
  EXPECT(sum == size);
}

/* MPI gives the new communicator the handle of the old one. */
static void freed_by_handle(void) {
  for (int way = 0; way < 4; ++way) {
    MPI_Comm comm;
    (way % 2 ? BY_HANDLE(MPI_Comm_dup) : MPI_Comm_dup)(WORLD, &comm);
    EXPECT(sum_of_ones(comm) == size);
    (way == 0 ? BY_HANDLE(MPI_Comm_free) : way == 1 ? BY_HANDLE(PMPI_Comm_free) : PMPI_Comm_free)(&comm);
    (way < 3 ? BY_HANDLE(MPI_Comm_split) : PMPI_Comm_split)(WORLD, rank, 0, &comm);
    EXPECT(sum_of_ones(comm) == 1);
    MPI_Comm_free(&comm);
  }
}

static void awaited_by_handle(void) {
  for (int trial = 0; trial < 2 * 7; ++trial) {
    int sum = 1, done = 0, index = 0;
    MPI_Status status;
    if (rank == 1) usleep(5000);
    if (trial % 2) PERSISTENT(Allreduce)(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
    if (trial % 2) trial % 4 == 1 ? BY_HANDLE(MPI_Start)(&request) : BY_HANDLE(PMPI_Startall)(1, &request);
    if (trial % 2 == 0) MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
    switch (trial / 2) {
      case 0: BY_HANDLE(MPI_Wait)(&request, &status); break;
      case 1: BY_HANDLE(PMPI_Waitall)(1, &request, &status); break;
      case 2: BY_HANDLE(MPI_Waitany)(1, &request, &index, &status); break;
      case 3: BY_HANDLE(MPI_Waitsome)(1, &request, &done, &index, &status); break;
      case 4: PMPI_Wait(&request, &status); break;
      default:
        while (!done)
          trial / 2 == 5 ? BY_HANDLE(MPI_Test)(&request, &done, &status)
                         : BY_HANDLE(MPI_Testall)(1, &request, &done, &status);
    }
    EXPECT(sum == size);
    if (trial % 2) BY_HANDLE(MPI_Request_free)(&request);
    EXPECT(request == MPI_REQUEST_NULL);
  }
}

/* ---- Requests ---- */

/* The others start only once rank 0 has freed its request. */
static void freed_while_pending(void) {
  int data[3] = {rank, -1, rank}, token = 0;
  MPI_Datatype spaced;
  MPI_Type_vector(2, 1, 2, MPI_INT, &spaced);
  MPI_Type_commit(&spaced);
  if (rank > 0) MPI_Recv(&token, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  MPI_Ibcast(data, 1, spaced, 1, WORLD, &request);
  rank ? MPI_Wait(&request, MPI_STATUS_IGNORE) : MPI_Request_free(&request);
  for (int peer = 1; rank == 0 && peer < size; ++peer) MPI_Send(&token, 1, MPI_INT, peer, 0, WORLD);
  for (int turn = 0; turn < 3; ++turn) MPI_Barrier(WORLD);
  EXPECT(request == MPI_REQUEST_NULL && data[0] == 1 && data[1] == -1 && data[2] == 1);
  MPI_Type_free(&spaced);
  PERSISTENT(Barrier)(WORLD, MPI_INFO_NULL, &request);
  MPI_Start(&request);
  MPI_Request_free(&request);
}

/* Each is reported once, with its result in place. The last cannot end before all the others have been reported. */
static void many_requests(void) {
  enum { kCount = 600 };
  MPI_Comm late;
  MPI_Comm_dup(WORLD, &late);
  for (int way = 0; way < 3; ++way) {
    MPI_Request all[kCount + 1];
    int values[kCount + 1] = {0}, seen[kCount + 1] = {0}, indices[kCount + 1], *numbers = filled(kCount, 0, 1);
    MPI_Status statuses[kCount + 1];
    for (int at = 0; at < kCount; ++at)
      at % 3 ? MPI_Irecv(&values[at], 1, MPI_INT, (rank + 1) % size, at, WORLD, &all[at])
             : MPI_Iallreduce(&numbers[at], &values[at], 1, MPI_INT, MPI_MAX, WORLD, &all[at]);
    all[kCount] = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Ibarrier(late, &all[kCount]);
    for (int at = kCount; at-- > 0;)
      if (at % 3) MPI_Send(&at, 1, MPI_INT, (rank + size - 1) % size, at, WORLD);
    for (int reported = 0, done = 0; reported < kCount; reported += done) {
      if (way == 0) done = 1, MPI_Waitany(kCount + 1, all, indices, statuses);
      if (way == 1) MPI_Testany(kCount + 1, all, indices, &done, statuses);
      if (way == 2) MPI_Waitsome(kCount + 1, all, &done, indices, statuses);
      for (int* at = indices; at < indices + done; ++at)
        EXPECT(*at >= 0 && *at < kCount && values[*at] == *at && !seen[*at]++);
    }
    MPI_Barrier(WORLD);
    if (rank != 0) MPI_Ibarrier(late, &all[kCount]);
    MPI_Waitany(kCount + 1, all, indices, statuses);
    MPI_Waitany(kCount + 1, all, indices + 1, statuses);
    EXPECT(indices[0] == kCount && indices[1] == MPI_UNDEFINED);
    free(numbers);
  }
  MPI_Comm_free(&late);
}

/* ---- The job ---- */

static void wildcard_receives(void) {
  int result = 0, found = 0;
  MPI_Status status;
  if (rank > 0) MPI_Send(&rank, 1, MPI_INT, 0, 1, WORLD);
  for (int left = rank ? 0 : size - 1; left > 0; --left) {
    MPI_Recv(&result, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    EXPECT(status.MPI_TAG == 1 && result == status.MPI_SOURCE);
  }
  EXPECT(sum_of_ones(WORLD) == size);
  MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
  EXPECT(!found);
}

static void revoked(void) {
  int (*revoke)(MPI_Comm) = (int (*)(MPI_Comm))dlsym(RTLD_DEFAULT, "MPIX_Comm_revoke");
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Barrier(WORLD);
  EXPECT(rank == 0 ? revoke(comm) == MPI_SUCCESS : MPI_Barrier(comm) != MPI_SUCCESS);
}

/* Inside the preload, this is an exception. */
static void refused_count(void) {
  int class = 0;
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Error_class(MPI_Bcast(&class, -1, MPI_INT, 0, WORLD), &class);
  EXPECT(class == MPI_ERR_COUNT);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

int main(int argc, char** argv) {
#define CHECK(name) \
  { #name, name }
  static const struct {
    const char* name;
    void (*run)(void);
  } kChecks[] = {CHECK(whole_vectors),
                 CHECK(huge_element),
                 CHECK(in_place_tail),
                 CHECK(short_parts),
                 CHECK(long_short_parts),
                 CHECK(long_parts),
                 CHECK(short_operand),
                 CHECK(far_ahead),
                 CHECK(skipped_empty_calls),
                 CHECK(odd_arguments_on_one_rank),
                 CHECK(weak_symbols),
                 CHECK(freed_by_handle),
                 CHECK(awaited_by_handle),
                 CHECK(freed_while_pending),
                 CHECK(many_requests),
                 CHECK(wildcard_receives),
                 CHECK(revoked),
                 CHECK(refused_count),
                 {NULL, NULL}};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  EXPECT(size > 1 && size <= kMostRanks && argc > 1);
  for (int index = 1; index < argc; ++index) {
    int at = 0;
    while (kChecks[at].name && strcmp(kChecks[at].name, argv[index]) != 0) ++at;
    EXPECT(kChecks[at].name);
    kChecks[at].run();
  }
  return MPI_Finalize();
}
