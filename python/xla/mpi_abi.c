/* The MPI calls of XLA's CPU collectives, made on Tutti, in the ABI of the MPItrampoline that is inside jaxlib.
 *
 * That loads this library with RTLD_DEEPBIND, under which libtutti and what it needs would pass by a preloaded malloc.
 * So this links none of them, and finds the copy that Python has loaded. The trampoline also wants every other name of
 * MPI's to exist: the build points those of unused.txt, where X_ stands for MPIX_, at tutti_xla_unused. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tutti/tutti.h>

#define FUNCTIONS(X) \
  X(allgather)       \
  X(allreduce)       \
  X(destroy)         \
  X(irecv_bytes) X(isend_bytes) X(last_error) X(rank) X(reduce_scatter) X(request_free) X(size) X(split) X(wait)
#define DECLARE(name) __typeof__(tutti_##name)*(name);
#define FIND(name) *(void**)&tutti.name = dlsym(library, "tutti_" #name);
static struct { FUNCTIONS(DECLARE) } tutti;

/* XLA does not look at the status of a split, so a failed one keeps its error for the first call. */
typedef struct Comm {
  tutti_comm* comm;
  int rank, size;
  char error[1024];
  struct Comm* next;
} Comm;

typedef uintptr_t Handle;

static Comm world;
static int64_t collectives; /* so far, which is the same in all processes */
/* XLA makes one call at a time, but from any thread, and may be in one when the program exits. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread char last_error[1024];

const int mpiwrapper_version_major = 2, mpiwrapper_version_minor = 9, mpiwrapper_version_patch = 0;
const int mpiabi_version_major = 2, mpiabi_version_minor = 9, mpiabi_version_patch = 0;
const int MPIABI_SUCCESS = TUTTI_OK, MPIABI_UNDEFINED = TUTTI_NO_COLOR, MPIABI_THREAD_FUNNELED = 1;
Comm* const MPIABI_COMM_WORLD = &world;
void* const MPIABI_STATUS_IGNORE = NULL;
const Handle MPIABI_SUM = TUTTI_SUM, MPIABI_PROD = TUTTI_PROD, MPIABI_MIN = TUTTI_MIN, MPIABI_MAX = TUTTI_MAX;
const Handle MPIABI_INT8_T = TUTTI_INT8, MPIABI_INT16_T = TUTTI_INT16, MPIABI_INT32_T = TUTTI_INT32,
             MPIABI_INT64_T = TUTTI_INT64, MPIABI_UINT8_T = TUTTI_UINT8, MPIABI_UINT16_T = TUTTI_UINT16,
             MPIABI_UINT32_T = TUTTI_UINT32, MPIABI_UINT64_T = TUTTI_UINT64, MPIABI_FLOAT = TUTTI_FLOAT32,
             MPIABI_DOUBLE = TUTTI_FLOAT64, MPIABI_C_COMPLEX = TUTTI_COMPLEX64,
             MPIABI_C_DOUBLE_COMPLEX = TUTTI_COMPLEX128, MPIABI_BYTE = TUTTI_UINT8;

static void stop(const char* why) {
  fprintf(stderr, "tutti: %s\n", why);
  _Exit(1);
}

void tutti_xla_unused(void) { stop("this JAX makes an MPI call that Tutti does not have; unset MPITRAMPOLINE_LIB"); }
void mpiwrapper_export_fortran_constants_(void) {}

void tutti_xla_attach(tutti_comm* comm) {
  void* library = dlopen("libtutti.so.0", RTLD_NOW | RTLD_NOLOAD);
  FUNCTIONS(FIND)
  world.comm = comm, world.rank = tutti.rank(comm), world.size = tutti.size(comm);
}

static int refuse(const char* why) {
  snprintf(last_error, sizeof last_error, "tutti: %.1000s", why);
  return TUTTI_ERR_ARGUMENT;
}

/* If the call can be made, this takes the lock, and leave() gives it back. */
static int enter(const Comm* comm, int count) {
  if (count < 0) return refuse("an array is too large for the 32-bit counts of XLA's calls");
  pthread_mutex_lock(&lock);
  if (comm->comm) return TUTTI_OK;
  pthread_mutex_unlock(&lock);
  return refuse(*comm->error ? comm->error : "the program is exiting");
}

static int leave(tutti_status status) {
  pthread_mutex_unlock(&lock);
  return status ? refuse(tutti.last_error()) : TUTTI_OK;
}

#define CALL(comm, count, call) (enter(comm, count) ? TUTTI_ERR_ARGUMENT : leave(call))
#define COLLECTIVE(comm, count, call) CALL(comm, count, (++collectives, call))

int MPIABI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  (void)argc, (void)argv;
  if (!world.comm) stop("leave jax_cpu_collectives_implementation unset, and install Tutti's package beside JAX");
  return *provided = required, TUTTI_OK;
}

/* Python closes the world. A call that does not end soon is left as it is, and the others see this rank exit. */
int MPIABI_Finalize(void) {
  const struct timespec limit = {time(NULL) + 5, 0};
  if (pthread_mutex_timedlock(&lock, &limit)) return TUTTI_ERR_TIMEOUT;
  for (Comm* part = world.next; part; part = part->next) tutti.destroy(part->comm), part->comm = NULL;
  world.comm = NULL;
  return leave(TUTTI_OK);
}

int MPIABI_Is_thread_main(int* flag) { return *flag = 1, TUTTI_OK; }
int MPIABI_Comm_rank(const Comm* comm, int* rank) { return *rank = comm->rank, TUTTI_OK; }
int MPIABI_Comm_size(const Comm* comm, int* size) { return *size = comm->size, TUTTI_OK; }

int MPIABI_Error_string(int code, char* text, int* length) {
  (void)code;
  return *length = snprintf(text, sizeof last_error, "%s", last_error), TUTTI_OK;
}

/* XLA splits only where a group is new to the process, so the splits of different operations can meet. */
int MPIABI_Comm_split(Comm* comm, int color, int key, Comm** result) {
  Comm* part = *result = calloc(1, sizeof *part);
  if (!part) stop("there is no memory for a communicator");
  part->rank = key;
  if (enter(comm, 0)) return TUTTI_ERR_ARGUMENT;
  int64_t most[2] = {collectives, -collectives};
  tutti_status status = tutti.allreduce(comm->comm, most, most, 2, TUTTI_INT64, TUTTI_MAX);
  if (!status) status = tutti.split(comm->comm, color, key, &part->comm);
  const char* error = status ? tutti.last_error() : NULL;
  if (!error && (most[0] != -most[1] || tutti.rank(part->comm) != key))
    error = "a collective's groups must be new to all processes or to none, on XLA's MPI path; unset MPITRAMPOLINE_LIB";
  if (error) {
    snprintf(part->error, sizeof part->error, "%s", error);
    tutti.destroy(part->comm), part->comm = NULL;
  } else {
    part->size = tutti.size(part->comm);
  }
  part->next = world.next, world.next = part;
  return leave(status);
}

/* XLA frees its communicators only with its client, so they are left to MPIABI_Finalize. */
int MPIABI_Comm_free(Comm** comm) { return *comm = NULL, TUTTI_OK; }

int MPIABI_Allreduce(const void* in, void* out, int count, Handle type, Handle op, const Comm* comm) {
  return COLLECTIVE(comm, count, tutti.allreduce(comm->comm, in, out, count, type, op));
}

int MPIABI_Allgather(const void* in, int count, Handle type, void* out, int out_count, Handle out_type,
                     const Comm* comm) {
  (void)out_count, (void)out_type;
  return COLLECTIVE(comm, count, tutti.allgather(comm->comm, in, out, count, type));
}

/* XLA's counts are all the same. It gives none for a split that has failed. */
int MPIABI_Reduce_scatter(const void* in, void* out, const int* counts, Handle type, Handle op, const Comm* comm) {
  const int count = comm->size ? counts[0] : 0;
  return COLLECTIVE(comm, count, tutti.reduce_scatter(comm->comm, in, out, count, type, op));
}

/* Its messages are all of MPI_BYTE. */
int MPIABI_Isend(const void* data, int count, Handle type, int peer, int tag, const Comm* comm,
                 tutti_request** request) {
  (void)type;
  return CALL(comm, count, tutti.isend_bytes(comm->comm, data, count, peer, tag, request));
}

int MPIABI_Irecv(void* data, int count, Handle type, int peer, int tag, const Comm* comm, tutti_request** request) {
  (void)type;
  return CALL(comm, count, tutti.irecv_bytes(comm->comm, data, count, peer, tag, NULL, request));
}

int MPIABI_Wait(tutti_request** request, void* status) {
  (void)status;
  pthread_mutex_lock(&lock);
  const int result = leave(tutti.wait(*request));
  tutti.request_free(*request);
  return *request = NULL, result;
}

int MPIABI_Sendrecv(const void* in, int count, Handle type, int to, int tag, void* out, int out_count, Handle out_type,
                    int from, int out_tag, const Comm* comm, void* status) {
  tutti_request *sending = NULL, *receiving = NULL;
  if (COLLECTIVE(comm, count, TUTTI_OK)) return TUTTI_ERR_ARGUMENT; /* a step of all_to_all */
  if (MPIABI_Irecv(out, out_count, out_type, from, out_tag, comm, &receiving)) return TUTTI_ERR_ARGUMENT;
  const int failed = MPIABI_Isend(in, count, type, to, tag, comm, &sending) || MPIABI_Wait(&sending, status);
  return MPIABI_Wait(&receiving, status) || failed;
}
