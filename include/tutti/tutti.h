/* Tutti: collective communication over RDMA, shared memory and TCP. Valid C99 and C++.
 *
 * Every rank of a communicator makes the same collective calls in the same order. One thread at a time starts calls on
 * a communicator; different communicators, and waits, are free to use different threads. A call that returns
 * TUTTI_ERR_ARGUMENT has touched nothing. Any other failure sticks to the communicator: shrink it or destroy it. */
#ifndef TUTTI_TUTTI_H
#define TUTTI_TUTTI_H

#include <stddef.h>
#include <stdint.h>

#define TUTTI_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t tutti_status;
enum {
  TUTTI_OK = 0,
  TUTTI_ERR_ARGUMENT = 1,  /* the call was refused, and the communicator is still usable */
  TUTTI_ERR_SETTING = 2,   /* a setting is bad, or differs between ranks */
  TUTTI_ERR_RESOURCE = 3,  /* memory, descriptors, a port or a device is lacking */
  TUTTI_ERR_PEER = 4,      /* a rank exited, left or fell silent */
  TUTTI_ERR_TIMEOUT = 5,   /* a rank did not come in time */
  TUTTI_ERR_MISMATCH = 6,  /* ranks made different calls */
  TUTTI_ERR_ABORTED = 7,   /* tutti_abort, a cancellation or the idle callback ended the wait */
  TUTTI_ERR_TRANSPORT = 8, /* a link between two live ranks failed */
  TUTTI_ERR_INTERNAL = 9
};

typedef int32_t tutti_dtype;
enum {
  TUTTI_INT8 = 0,
  TUTTI_INT16 = 1,
  TUTTI_INT32 = 2,
  TUTTI_INT64 = 3,
  TUTTI_UINT8 = 4,
  TUTTI_UINT16 = 5,
  TUTTI_UINT32 = 6,
  TUTTI_UINT64 = 7,
  TUTTI_FLOAT16 = 8,
  TUTTI_BFLOAT16 = 9,
  TUTTI_FLOAT32 = 10,
  TUTTI_FLOAT64 = 11,
  TUTTI_BOOL = 12,
  TUTTI_COMPLEX64 = 13, /* a real and an imaginary float32 */
  TUTTI_COMPLEX128 = 14,
  /* For minloc and maxloc: struct { T value; int32_t index; }, padding included. */
  TUTTI_INT32_INDEX = 15,
  TUTTI_INT64_INDEX = 16,
  TUTTI_FLOAT32_INDEX = 17,
  TUTTI_FLOAT64_INDEX = 18
};
/* The type of elements of 1 to 2^30 - 1 bytes that only a user-defined op can combine. */
#define TUTTI_OPAQUE(bytes) ((tutti_dtype)(0x40000000 + (bytes)))

typedef int32_t tutti_op;
enum {
  TUTTI_SUM = 0,
  TUTTI_PROD = 1,
  TUTTI_MIN = 2,
  TUTTI_MAX = 3,
  TUTTI_AVG = 4, /* floating-point and complex types only */
  TUTTI_BAND = 5,
  TUTTI_BOR = 6,
  TUTTI_BXOR = 7,
  TUTTI_LAND = 8,
  TUTTI_LOR = 9,
  TUTTI_LXOR = 10,
  TUTTI_MINLOC = 11, /* of equal values, the one with the lowest index */
  TUTTI_MAXLOC = 12,
  TUTTI_FIRST_USER_OP = 1024 /* tutti_op_create returns values from here up */
};

typedef struct tutti_comm tutti_comm;
typedef struct tutti_request tutti_request;
typedef struct tutti_region tutti_region;
typedef struct tutti_cancel tutti_cancel;

/* ---- Errors and names ---- */

/* This thread's last failure: its cause, the ranks at fault as "rank N", and a remedy. N is the rank in the
 * communicator of tutti_init, or in one that has been shrunk from it. Valid until the next failure. */
TUTTI_API const char* tutti_last_error(void);
/* The N of the one rank that it blames, or -1. */
TUTTI_API int tutti_last_culprit(void);
/* If it was that ranks had differed in another collective than the one that failed, its name; else "". */
TUTTI_API const char* tutti_last_mismatch(void);
TUTTI_API const char* tutti_version(void);
/* The value that this process has been given for a setting, or "": a switch as 0 or 1, a time in milliseconds. */
TUTTI_API tutti_status tutti_setting(const char* name, char* text, size_t size);
/* Bytes in one element; 0 for an unknown type. */
TUTTI_API size_t tutti_dtype_size(tutti_dtype dtype);
/* Names such as "float32" and "sum"; NULL past the last value. */
TUTTI_API const char* tutti_dtype_name(tutti_dtype dtype);
TUTTI_API const char* tutti_op_name(tutti_op op);

/* ---- Communicators ---- */

#define TUTTI_NO_TIMEOUT (-1)

/* For a library that must behave like another one. */
enum {
  /* Reductions round, and flush subnormals, as the thread that starts them does, and not always to nearest. */
  TUTTI_CALLERS_FLOAT_MODE = 1,
  /* A call on host memory waits for no stream, even if CUDA has pinned that memory. */
  TUTTI_UNORDERED_HOST_BUFFERS = 2
};

/* Zero means default in every field, and a field that is set overrides the environment. */
typedef struct tutti_options {
  size_t struct_size; /* set by TUTTI_OPTIONS_INIT */
  int rank;           /* read only if size is set */
  int size;
  const char* rendezvous; /* "host:port" where rank 0 listens */
  /* Replaces the rendezvous: gathers `bytes` from each rank into `all`, in rank order, and returns 0. Only tutti_init
   * calls it, on the calling thread, equally often on every rank. */
  int (*allgather)(const void* mine, void* all, size_t bytes, void* context);
  void* allgather_context;
  int64_t timeout_ms;   /* deadline of any wait, or TUTTI_NO_TIMEOUT */
  const char* settings; /* any settings, as "TUTTI_TRANSPORT=tcp;TUTTI_LOG=info" */
  tutti_cancel* cancel; /* once triggered, ends tutti_init and every later wait */
  /* Called on a thread that waits inside Tutti, after the first microseconds and then about every millisecond or more
   * often. A result other than 0 aborts the communicator. */
  int (*idle)(void* context);
  void* idle_context;
  /* A thread that waits never sleeps, and calls `idle` every few microseconds, as a host library's progress needs. */
  int never_sleep;
  uint64_t flags; /* any of those above; they hold for all communicators that come from this one */
} tutti_options;
#define TUTTI_OPTIONS_INIT \
  { sizeof(tutti_options), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

/* Joins the job. With NULL options, everything comes from the environment. */
TUTTI_API tutti_status tutti_init(const tutti_options* options, tutti_comm** comm);
/* Local. Requests that are still running fail, and must still be freed. NULL is allowed. The last one of a tutti_init
 * waits, within its deadline, until what this rank has sent has arrived. It gives an error if that has not, or for a
 * difference between ranks that no call has reported, and destroys `comm` even then. */
TUTTI_API tutti_status tutti_destroy(tutti_comm* comm);
/* Both give -1 for NULL. */
TUTTI_API int tutti_rank(const tutti_comm* comm);
TUTTI_API int tutti_size(const tutti_comm* comm);

#define TUTTI_NO_COLOR (-1)
/* Collective. Ranks of one color form a communicator, ordered by key and then by rank. TUTTI_NO_COLOR gives NULL. */
TUTTI_API tutti_status tutti_split(tutti_comm* comm, int color, int key, tutti_comm** part);
TUTTI_API tutti_status tutti_dup(tutti_comm* comm, tutti_comm** copy);
/* Local: only the listed ranks of `comm` call it, and none waits. Rank i of the result is ranks[i]. Calls with the same
 * list and label give the same communicator. Label 0 may be used again, and then the n-th such calls belong together;
 * any other serves once for a list. */
TUTTI_API tutti_status tutti_subset(tutti_comm* comm, const int* ranks, int count, uint64_t label, tutti_comm** subset);
/* Replaces the deadline of this communicator, and of those made from it later. */
TUTTI_API tutti_status tutti_set_timeout(tutti_comm* comm, int64_t timeout_ms);
/* Local. This rank's errors and warnings then say "allreduce #57 on NAME". */
TUTTI_API tutti_status tutti_set_name(tutti_comm* comm, const char* name);
/* Local. Any buffer may be CUDA device, managed or pinned memory. A call on such a buffer waits for the work that
 * `stream`, a cudaStream_t or CUstream, has when the call starts, and ends when its result is in place. Until this is
 * called, the stream is NULL: CUDA's legacy default stream, of the calling thread's device and of the buffer's. */
TUTTI_API tutti_status tutti_set_stream(tutti_comm* comm, void* stream);
/* Local, and for all ranks to call. From then on a broadcast, gather, scatter or alltoall, or any v form, accepts
 * a part that is shorter than its slot in host memory, and leaves the rest of the slot alone. Where another rank
 * forwards the part, it comes at that rank's length or is still a mismatch. Unless `bytes` is NULL, the calls that
 * start before this is called again store the length of each such part there, at its index in the output. */
TUTTI_API tutti_status tutti_accept_short_parts(tutti_comm* comm, size_t* bytes);

/* Fails the communicator on every rank, which ends their waits. Any thread may call it. */
TUTTI_API tutti_status tutti_abort(tutti_comm* comm);
/* Collective over the ranks that are left: gives them one new communicator, in their old order. `comm` is failed
 * afterwards and must still be destroyed. */
TUTTI_API tutti_status tutti_shrink(tutti_comm* comm, tutti_comm** survivors);
/* Collective. The job listens on its hosts, at the port of rank 0's `rendezvous` (NULL: the job's own), until `most`
 * processes have called tutti_join, or for `wait_ms` (or TUTTI_NO_TIMEOUT). The result is a new job, as if from
 * tutti_init, of these ranks and then the newcomers; NULL if some were wanted and none came. `comm` stays as it was,
 * also after a failure, unless one of its own ranks is lost. */
TUTTI_API tutti_status tutti_grow(tutti_comm* comm, const char* rendezvous, int most, int64_t wait_ms,
                                  tutti_comm** grown);
/* In place of tutti_init: waits until a job with the same TUTTI_SECRET or key file admits this process. The rendezvous
 * is "host:port" of any of its hosts, or several with commas. The options' rank, size and allgather are ignored. */
TUTTI_API tutti_status tutti_join(const tutti_options* options, tutti_comm** comm);

/* A cancellation may be triggered from any thread or signal handler, and destroyed while communicators still use it. */
TUTTI_API tutti_status tutti_cancel_create(tutti_cancel** cancel);
TUTTI_API void tutti_cancel_trigger(tutti_cancel* cancel);
TUTTI_API int tutti_cancel_triggered(const tutti_cancel* cancel);
TUTTI_API void tutti_cancel_destroy(tutti_cancel* cancel);

/* ---- Memory. It belongs to the process and serves every communicator; any other memory works too, with a copy. ----
 */

/* Page-aligned memory that cards pin and that the host's other ranks map. */
TUTTI_API tutti_status tutti_alloc(size_t bytes, void** data);
TUTTI_API tutti_status tutti_free(void* data);
/* For allocators: memory that moves like tutti_alloc's and behaves like malloc's, aligned to 64. NULL, which is no
 * error, if the block is too small to gain or cannot be had. */
TUTTI_API void* tutti_heap_alloc(size_t bytes);
/* 1 if it was such a block, and is now freed. 0 for any other pointer, which it does not touch. */
TUTTI_API int tutti_heap_free(void* data);
/* Lets cards pin the caller's own memory, which must stay mapped until it is deregistered. Regions may overlap. */
TUTTI_API tutti_status tutti_register(void* data, size_t bytes, tutti_region** region);
TUTTI_API tutti_status tutti_deregister(tutti_region* region);

/* ---- User-defined reductions ---- */

/* Sets inout[i] = in[i] op inout[i]. It must commute and associate, and must not call Tutti. Both arrays are aligned to
 * the largest power of two, up to 64, that divides the size of an element. */
typedef void (*tutti_op_function)(const void* in, void* inout, size_t count, tutti_dtype dtype, void* context);
TUTTI_API tutti_status tutti_op_create(tutti_op_function function, void* context, tutti_op* op);
/* The same for an op that need not commute: ranks are combined in their order, and `in` is from the lower ones. */
TUTTI_API tutti_status tutti_op_create_ordered(tutti_op_function function, void* context, tutti_op* op);
/* A sum of floating-point or complex inputs that each rank first multiplies by its own `factor`. */
TUTTI_API tutti_status tutti_op_create_scaled_sum(double factor, tutti_op* op);
TUTTI_API tutti_status tutti_op_destroy(tutti_op op);

/* ---- Blocking calls ----
 *
 * Counts and offsets are in elements. Where a buffer holds a part for each rank, `count` is the size of one part; the v
 * forms take an array of counts, and an array of offsets that may be NULL when the parts follow each other.
 *
 * in == out means in place. Where only one of the two holds every rank's part, this rank's own data is then at its
 * part of that buffer, and passing that part's address as the smaller buffer means the same. The exception is
 * reduce-scatter with in == out, which leaves the result at the start. Buffers and arrays that matter only at the root
 * are ignored elsewhere. */

TUTTI_API tutti_status tutti_barrier(tutti_comm* comm);
TUTTI_API tutti_status tutti_broadcast(tutti_comm* comm, void* data, size_t count, tutti_dtype dtype, int root);
TUTTI_API tutti_status tutti_allreduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                       tutti_op op);
TUTTI_API tutti_status tutti_reduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                    tutti_op op, int root);
TUTTI_API tutti_status tutti_reduce_scatter(tutti_comm* comm, const void* in, void* out, size_t count,
                                            tutti_dtype dtype, tutti_op op);
TUTTI_API tutti_status tutti_reduce_scatterv(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                             tutti_dtype dtype, tutti_op op);
/* Rank r gets the reduction of ranks 0 to r, or with exscan of 0 to r - 1, which ignores `out` on rank 0. */
TUTTI_API tutti_status tutti_scan(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                  tutti_op op);
TUTTI_API tutti_status tutti_exscan(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                    tutti_op op);
TUTTI_API tutti_status tutti_allgather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype);
TUTTI_API tutti_status tutti_allgatherv(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                        const size_t* offsets, tutti_dtype dtype);
TUTTI_API tutti_status tutti_alltoall(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype);
TUTTI_API tutti_status tutti_alltoallv(tutti_comm* comm, const void* in, const size_t* in_counts,
                                       const size_t* in_offsets, void* out, const size_t* out_counts,
                                       const size_t* out_offsets, tutti_dtype dtype);
TUTTI_API tutti_status tutti_gather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                    int root);
TUTTI_API tutti_status tutti_gatherv(tutti_comm* comm, const void* in, size_t count, void* out, const size_t* counts,
                                     const size_t* offsets, tutti_dtype dtype, int root);
TUTTI_API tutti_status tutti_scatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                     int root);
TUTTI_API tutti_status tutti_scatterv(tutti_comm* comm, const void* in, const size_t* counts, const size_t* offsets,
                                      void* out, size_t count, tutti_dtype dtype, int root);

/* Messages from one rank with one tag (0 or more) arrive in order. Both ends give the same count and type. A large
 * send waits for its receive. */
TUTTI_API tutti_status tutti_send(tutti_comm* comm, const void* data, size_t count, tutti_dtype dtype, int peer,
                                  int tag);
TUTTI_API tutti_status tutti_recv(tutti_comm* comm, void* data, size_t count, tutti_dtype dtype, int peer, int tag);

#define TUTTI_ANY_SOURCE (-1)
#define TUTTI_ANY_TAG (-1)
typedef struct tutti_envelope {
  int source;
  int tag;
  size_t bytes;
} tutti_envelope;
/* The loose forms. The peer may be this rank. A receive takes a message of any type and of up to `capacity` bytes, from
 * either kind of send, and describes it in `envelope` unless that is NULL; like the buffer, that is Tutti's until the
 * call ends. A message goes to the first receive posted, of either kind, that allows its source and tag. */
TUTTI_API tutti_status tutti_send_bytes(tutti_comm* comm, const void* data, size_t bytes, int peer, int tag);
TUTTI_API tutti_status tutti_recv_bytes(tutti_comm* comm, void* data, size_t capacity, int source, int tag,
                                        tutti_envelope* envelope);
/* Does not wait: sets *peer to a rank whose message with this tag (or TUTTI_ANY_TAG) has no receive yet, or to -1. */
TUTTI_API tutti_status tutti_probe(tutti_comm* comm, int tag, int* peer);

/* ---- Requests ----
 *
 * A request advances while any thread is inside a call on a communicator that came from the same tutti_init, and all
 * the time under TUTTI_PROGRESS_THREAD=1. Its buffers are Tutti's until it ends; count arrays are copied. */

/* Both return the request's own status once it has ended, as often as they are called. */
TUTTI_API tutti_status tutti_wait(tutti_request* request);
TUTTI_API tutti_status tutti_test(tutti_request* request, int* done);
/* Waits for that long at most, or with TUTTI_NO_TIMEOUT. If it has not ended by then, it goes on, and *done is 0. */
TUTTI_API tutti_status tutti_wait_for(tutti_request* request, int64_t timeout_ms, int* done);
/* Does not wait: gives a turn to every request of the communicators that share a tutti_init with `comm`. Any thread
 * may call it, also after `comm` has failed. */
TUTTI_API tutti_status tutti_progress(tutti_comm* comm);
/* As tutti_set_timeout and tutti_set_stream, for this request alone. A timeout of 0 stands for the communicator's.
 * The stream counts from the next tutti_start. */
TUTTI_API tutti_status tutti_request_set_timeout(tutti_request* request, int64_t timeout_ms);
TUTTI_API tutti_status tutti_request_set_stream(tutti_request* request, void* stream);
/* Runs a request that is not running: a persistent one, or any that has ended. */
TUTTI_API tutti_status tutti_start(tutti_request* request);
/* Calls `callback` once, when the current run ends (at once if it has), on any thread. There, tutti_last_error gives
 * the failure. It may start calls and free requests, and must neither wait nor destroy a communicator. */
typedef void (*tutti_callback)(tutti_status status, void* context);
TUTTI_API tutti_status tutti_on_completion(tutti_request* request, tutti_callback callback, void* context);
/* Why the request failed, or "". Valid until it is started again or freed. */
TUTTI_API const char* tutti_request_error(const tutti_request* request);
/* Every request is freed once. One that is still running is waited for first; only tutti_wait tells whether
 * it failed. NULL is allowed. */
TUTTI_API tutti_status tutti_request_free(tutti_request* request);

/* Nonblocking forms. They match blocking and persistent forms on other ranks. */
TUTTI_API tutti_status tutti_ibarrier(tutti_comm* comm, tutti_request** request);
TUTTI_API tutti_status tutti_ibroadcast(tutti_comm* comm, void* data, size_t count, tutti_dtype dtype, int root,
                                        tutti_request** request);
TUTTI_API tutti_status tutti_iallreduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                        tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_ireduce(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                     tutti_op op, int root, tutti_request** request);
TUTTI_API tutti_status tutti_ireduce_scatter(tutti_comm* comm, const void* in, void* out, size_t count,
                                             tutti_dtype dtype, tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_ireduce_scatterv(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                              tutti_dtype dtype, tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_iscan(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                   tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_iexscan(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                     tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_iallgather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                        tutti_request** request);
TUTTI_API tutti_status tutti_iallgatherv(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                         const size_t* offsets, tutti_dtype dtype, tutti_request** request);
TUTTI_API tutti_status tutti_ialltoall(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                       tutti_request** request);
TUTTI_API tutti_status tutti_ialltoallv(tutti_comm* comm, const void* in, const size_t* in_counts,
                                        const size_t* in_offsets, void* out, const size_t* out_counts,
                                        const size_t* out_offsets, tutti_dtype dtype, tutti_request** request);
TUTTI_API tutti_status tutti_igather(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                     int root, tutti_request** request);
TUTTI_API tutti_status tutti_igatherv(tutti_comm* comm, const void* in, size_t count, void* out, const size_t* counts,
                                      const size_t* offsets, tutti_dtype dtype, int root, tutti_request** request);
TUTTI_API tutti_status tutti_iscatter(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                      int root, tutti_request** request);
TUTTI_API tutti_status tutti_iscatterv(tutti_comm* comm, const void* in, const size_t* counts, const size_t* offsets,
                                       void* out, size_t count, tutti_dtype dtype, int root, tutti_request** request);
TUTTI_API tutti_status tutti_isend(tutti_comm* comm, const void* data, size_t count, tutti_dtype dtype, int peer,
                                   int tag, tutti_request** request);
TUTTI_API tutti_status tutti_irecv(tutti_comm* comm, void* data, size_t count, tutti_dtype dtype, int peer, int tag,
                                   tutti_request** request);
TUTTI_API tutti_status tutti_isend_bytes(tutti_comm* comm, const void* data, size_t bytes, int peer, int tag,
                                         tutti_request** request);
TUTTI_API tutti_status tutti_irecv_bytes(tutti_comm* comm, void* data, size_t capacity, int source, int tag,
                                         tutti_envelope* envelope, tutti_request** request);

/* Persistent forms: local, they check and plan once. Each tutti_start is then one call. */
TUTTI_API tutti_status tutti_barrier_init(tutti_comm* comm, tutti_request** request);
TUTTI_API tutti_status tutti_broadcast_init(tutti_comm* comm, void* data, size_t count, tutti_dtype dtype, int root,
                                            tutti_request** request);
TUTTI_API tutti_status tutti_allreduce_init(tutti_comm* comm, const void* in, void* out, size_t count,
                                            tutti_dtype dtype, tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_reduce_init(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                         tutti_op op, int root, tutti_request** request);
TUTTI_API tutti_status tutti_reduce_scatter_init(tutti_comm* comm, const void* in, void* out, size_t count,
                                                 tutti_dtype dtype, tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_reduce_scatterv_init(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                                  tutti_dtype dtype, tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_scan_init(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                       tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_exscan_init(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                         tutti_op op, tutti_request** request);
TUTTI_API tutti_status tutti_allgather_init(tutti_comm* comm, const void* in, void* out, size_t count,
                                            tutti_dtype dtype, tutti_request** request);
TUTTI_API tutti_status tutti_allgatherv_init(tutti_comm* comm, const void* in, void* out, const size_t* counts,
                                             const size_t* offsets, tutti_dtype dtype, tutti_request** request);
TUTTI_API tutti_status tutti_alltoall_init(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                           tutti_request** request);
TUTTI_API tutti_status tutti_alltoallv_init(tutti_comm* comm, const void* in, const size_t* in_counts,
                                            const size_t* in_offsets, void* out, const size_t* out_counts,
                                            const size_t* out_offsets, tutti_dtype dtype, tutti_request** request);
TUTTI_API tutti_status tutti_gather_init(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                         int root, tutti_request** request);
TUTTI_API tutti_status tutti_gatherv_init(tutti_comm* comm, const void* in, size_t count, void* out,
                                          const size_t* counts, const size_t* offsets, tutti_dtype dtype, int root,
                                          tutti_request** request);
TUTTI_API tutti_status tutti_scatter_init(tutti_comm* comm, const void* in, void* out, size_t count, tutti_dtype dtype,
                                          int root, tutti_request** request);
TUTTI_API tutti_status tutti_scatterv_init(tutti_comm* comm, const void* in, const size_t* counts,
                                           const size_t* offsets, void* out, size_t count, tutti_dtype dtype, int root,
                                           tutti_request** request);
TUTTI_API tutti_status tutti_send_init(tutti_comm* comm, const void* data, size_t count, tutti_dtype dtype, int peer,
                                       int tag, tutti_request** request);
TUTTI_API tutti_status tutti_recv_init(tutti_comm* comm, void* data, size_t count, tutti_dtype dtype, int peer, int tag,
                                       tutti_request** request);
TUTTI_API tutti_status tutti_send_bytes_init(tutti_comm* comm, const void* data, size_t bytes, int peer, int tag,
                                             tutti_request** request);
TUTTI_API tutti_status tutti_recv_bytes_init(tutti_comm* comm, void* data, size_t capacity, int source, int tag,
                                             tutti_envelope* envelope, tutti_request** request);

/* ---- Seeing in. The strings live as long as the library. ---- */

/* "shm", "verbs", "tcp" or "self"; NULL for a rank out of range. It changes when a link falls back or heals. */
TUTTI_API const char* tutti_transport(const tutti_comm* comm, int peer);
/* Describes the link to `peer` for people, cut to fit `size`: its transport and, once it is made, the ports at both
 * ends. If it is not the best path, the text says why and `fallback` (or NULL) is set to 1. */
TUTTI_API tutti_status tutti_path(tutti_comm* comm, int peer, char* text, size_t size, int* fallback);
/* The algorithm of the call that started last, or "". */
TUTTI_API const char* tutti_last_algorithm(const tutti_comm* comm);
/* Lists the counters: NULL past the last. */
TUTTI_API const char* tutti_counter_name(int index);
TUTTI_API tutti_status tutti_counter(tutti_comm* comm, const char* name, uint64_t* value);
/* How long this rank has waited for `peer` on this communicator, leaving out waits of a few microseconds. */
TUTTI_API tutti_status tutti_wait_time(tutti_comm* comm, int peer, double* seconds);

/* ---- For a host library, which carries some of the job's traffic itself, as MPI does ----
 *
 * These hold for all communicators of a tutti_init, and number ranks as its own does. The functions run on a thread of
 * Tutti's, until the last communicator is destroyed. They must not wait, and may call nothing but tutti_send_note. */

typedef struct tutti_awaited {
  int peer;
  int tag; /* negative for any */
  int sends;
} tutti_awaited;
/* It comes zeroed. What it points to must last until the function is next called. */
typedef struct tutti_activity {
  uint64_t calls;               /* changes when one of the library's calls starts or ends */
  uint64_t polls;               /* and this with each test or probe */
  const char* call;             /* that a thread is blocked in, or NULL */
  const char* communicator;     /* its name, or NULL */
  const tutti_awaited* awaited; /* messages, of which it lacks one or more */
  size_t count;                 /* of those; 0 if they are not all known */
  int other_threads;            /* could still make calls */
} tutti_activity;
typedef void (*tutti_activity_function)(tutti_activity* activity, void* context);
/* Lets tutti-status, warnings and timeouts follow a wait through the library. It is asked a few times a second. */
TUTTI_API tutti_status tutti_on_status(tutti_comm* comm, tutti_activity_function describe, void* context);

/* Notes travel on the control plane, in order, whatever the program's threads are doing and after any failure. Sending
 * never waits. A note is dropped if its peer has gone, or has set no function. */
enum { TUTTI_LONGEST_NOTE = 4096 };
typedef void (*tutti_note_function)(int peer, const void* data, size_t bytes, void* context);
TUTTI_API tutti_status tutti_on_note(tutti_comm* comm, tutti_note_function receive, void* context);
TUTTI_API tutti_status tutti_send_note(tutti_comm* comm, int peer, const void* data, size_t bytes);

#ifdef __cplusplus
}
#endif
#endif
