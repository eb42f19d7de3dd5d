/* numbers CHECK...: what the MPIs do with unusual floats and with huge datatypes. It passes with and without Tutti. */
#define _GNU_SOURCE
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "tests/mpi/expect.h"

#define WORLD MPI_COMM_WORLD

static int rank, size;

/* R's NA is a signalling NaN with the payload 1954. */
static void missing_value(void) {
  const uint64_t missing = 0x7ff00000000007a2;
  const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
  for (int op = 0; op < 4; ++op) {
    double mine = 1, all = 0;
    uint32_t payload = 0;
    if (rank == 0 || op >= 2) memcpy(&mine, &missing, sizeof mine);
    MPI_Allreduce(&mine, &all, 1, MPI_DOUBLE, ops[op], WORLD);
    memcpy(&payload, &all, sizeof payload);
    EXPECT(isnan(all) && payload == 1954);
  }
}

/* An invalid operation gives the CPU's own NaN, and a complex product keeps an infinity. */
#define EXPECT_AS_IN_C(Real, type, complex_type)                                                \
  do {                                                                                          \
    const volatile Real infinity = INFINITY, zero = 0;                                          \
    Real sum = rank == 0 ? infinity : rank == 1 ? -infinity : 1, product = rank ? 0 : infinity; \
    Real parts[2] = {rank ? 1 : infinity, rank ? 0 : -infinity};                                \
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, type, MPI_SUM, WORLD);                                 \
    MPI_Allreduce(MPI_IN_PLACE, &product, 1, type, MPI_PROD, WORLD);                            \
    MPI_Allreduce(MPI_IN_PLACE, parts, 1, complex_type, MPI_PROD, WORLD);                       \
    EXPECT(isnan(sum) && !signbit(sum) == !signbit(infinity - infinity));                       \
    EXPECT(isnan(product) && !signbit(product) == !signbit(infinity * zero));                   \
    EXPECT(parts[0] == infinity && parts[1] == -infinity);                                      \
  } while (0)

static void infinities(void) {
  EXPECT_AS_IN_C(float, MPI_FLOAT, MPI_C_FLOAT_COMPLEX);
  EXPECT_AS_IN_C(double, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX);
  EXPECT_AS_IN_C(long double, MPI_LONG_DOUBLE, MPI_C_LONG_DOUBLE_COMPLEX);
}

#define EXPECT_A_TIE(Value, type)                                                     \
  for (int trial = 0; trial < 4; ++trial) {                                           \
    struct {                                                                          \
      Value value;                                                                    \
      int index;                                                                      \
    } mine = {(rank + trial) % 2 ? -0.0 : 0.0, rank}, best;                           \
    MPI_Allreduce(&mine, &best, 1, type, trial / 2 ? MPI_MAXLOC : MPI_MINLOC, WORLD); \
    EXPECT(best.value == 0 && best.index == 0);                                       \
  }

static void location_of_zeros(void) {
  EXPECT_A_TIE(float, MPI_FLOAT_INT)
  EXPECT_A_TIE(double, MPI_DOUBLE_INT)
  EXPECT_A_TIE(long double, MPI_LONG_DOUBLE_INT)
}

/* In the nonblocking calls, the other ranks' operands come while rank 0 is asleep. */
static void rounding(void) {
  for (int trial = 0; trial < 6; ++trial) {
    const int up = trial % 2;
    double sum = rank ? 1e-30 : 1;
    long double wide = sum;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    fesetround(up ? FE_UPWARD : FE_TONEAREST);
    if (trial < 4) {
      MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD);
      MPI_Allreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD);
    } else {
      if (rank) usleep(10000);
      MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD, &requests[0]);
      MPI_Iallreduce(MPI_IN_PLACE, &wide, 1, MPI_LONG_DOUBLE, MPI_SUM, WORLD, &requests[1]);
      if (!rank) usleep(60000);
      MPI_Waitall(2, requests, statuses);
    }
    fesetround(FE_TONEAREST);
    EXPECT((sum > 1) == up && (wide > 1) == up);
  }
#ifdef __SSE__
  for (int trial = 0; trial < 4; ++trial) {
    float product = rank < 2 ? 1e-20F : 1;
    _MM_SET_FLUSH_ZERO_MODE(trial % 2 ? _MM_FLUSH_ZERO_ON : _MM_FLUSH_ZERO_OFF);
    MPI_Allreduce(MPI_IN_PLACE, &product, 1, MPI_FLOAT, MPI_PROD, WORLD);
    _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
    EXPECT((product == 0) == trial % 2);
  }
#endif
}

/* The last rank has `type`, which is freed here, and the others plain bytes. Data goes both ways, in a blocking and a
 * nonblocking call, and is compared with what MPI itself packs. */
static void exchange(MPI_Datatype type) {
  int bytes = 0, position = 0;
  MPI_Aint lower = 0, extent = 0;
  MPI_Request request;
  const int typed = rank == size - 1;
  MPI_Type_commit(&type);
  MPI_Type_size(type, &bytes);
  MPI_Type_get_extent(type, &lower, &extent);
  char *spread = malloc(extent), *packed = malloc(bytes), *got = malloc(typed ? extent : bytes);
  for (MPI_Aint at = 0; at < extent; ++at) spread[at] = (char)(1 + at % 113);
  MPI_Pack(spread, 1, type, packed, bytes, &position, WORLD);
  MPI_Bcast(typed ? spread : got, typed ? 1 : bytes, typed ? type : MPI_CHAR, size - 1, WORLD);
  EXPECT(typed || memcmp(got, packed, bytes) == 0);

  memset(spread, 0, extent);
  position = 0;
  MPI_Unpack(packed, bytes, &position, spread, 1, type, WORLD);
  for (int blocking = 1; blocking >= 0; --blocking) {
    if (typed) memset(got, 0, extent);
    if (blocking) {
      MPI_Bcast(typed ? got : packed, typed ? 1 : bytes, typed ? type : MPI_CHAR, 0, WORLD);
    } else {
      MPI_Ibcast(typed ? got : packed, typed ? 1 : bytes, typed ? type : MPI_CHAR, 0, WORLD, &request);
      MPI_Type_free(&type);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    EXPECT(!typed || memcmp(got, spread, extent) == 0);
  }
  free(spread), free(packed), free(got);
}

static long setting(const char* name, long usual) { return getenv(name) ? atol(getenv(name)) : usual; }

/* The levels are kept, since an MPI may free them by recursion. */
static void deep_type(void) {
  MPI_Datatype type;
  MPI_Type_vector(3, 1, 2, MPI_CHAR, &type);
  for (long level = setting("LEVELS", 1000); level > 0; --level) MPI_Type_contiguous(1, type, &type);
  exchange(type);
}

static void branched_type(void) {
  MPI_Datatype type;
  MPI_Type_vector(2, 1, 2, MPI_CHAR, &type);
  for (long level = 0; level < setting("DOUBLINGS", 17); ++level) {
    MPI_Datatype halves[] = {type, type};
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){3L << level, 0}, halves, &type);
    MPI_Type_free(&halves[0]);
  }
  exchange(type);
}

/* It prints its peak memory. */
static void many_blocks(void) {
  const int count = (int)setting("BLOCKS", 600000);
  int *lengths = malloc(count * sizeof(int)), *starts = malloc(count * sizeof(int));
  MPI_Datatype type;
  struct rusage usage;
  for (int block = 0, next = 0; block < count; next += lengths[block++] + 1 + next % 3) {
    lengths[block] = (block * 7 + 1) % 5;
    starts[block] = next;
  }
  MPI_Type_indexed(count, lengths, starts, MPI_CHAR, &type);
  free(lengths), free(starts);
  exchange(type);
  getrusage(RUSAGE_SELF, &usage);
  if (rank == size - 1) printf("peak of %ld KiB\n", usage.ru_maxrss);
}

int main(int argc, char** argv) {
#define CHECK(name) \
  { #name, name }
  static const struct {
    const char* name;
    void (*run)(void);
  } kChecks[] = {CHECK(missing_value), CHECK(location_of_zeros), CHECK(rounding),   CHECK(deep_type),
                 CHECK(branched_type), CHECK(many_blocks),       CHECK(infinities), {NULL, NULL}};
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &size);
  EXPECT(size > 1 && argc > 1);
  for (int index = 1; index < argc; ++index) {
    int at = 0;
    while (kChecks[at].name && strcmp(kChecks[at].name, argv[index]) != 0) ++at;
    EXPECT(kChecks[at].name);
    kChecks[at].run();
  }
  return MPI_Finalize();
}
