// Every call, in its three forms. Blocking is start and then wait; persistent is neither.
#include "lib/api/arguments.h"

using namespace tutti::core;
using tutti::plan::Collective;

namespace {

[[gnu::always_inline]] inline tutti_status blocking(Communicator& communicator, const Arguments& arguments) {
  Engine& engine = communicator.engine();
  const std::lock_guard lock(engine.token);
  const TakenRun run = prepare(communicator, arguments);
  engine.launch(*run, true);
  if (!run->ended()) engine.waiting.wait(*run);
  engine.waiting.run_callbacks();
  return outcome(*run);
}

tutti_status requested(Communicator& communicator, const Arguments& arguments, bool start, tutti_request** request) {
  required(request, "the request") = nullptr;
  Engine& engine = communicator.engine();
  const std::lock_guard lock(engine.token);
  TakenRun run = prepare(communicator, arguments);
  run->status = TUTTI_OK;
  if (start) engine.launch(*run, false);
  if (!run->ended()) engine.waiting.call_progress_thread();
  engine.waiting.run_callbacks();
  if (run->ended() && run->status != TUTTI_OK) return outcome(*run);
  *request = reinterpret_cast<tutti_request*>(run.release());
  return TUTTI_OK;
}

}  // namespace

#define LIST(...) __VA_OPT__(, ) __VA_ARGS__
#define CALL(name, parameters, ...)                                                                        \
  tutti_status tutti_##name(tutti_comm* comm LIST parameters) {                                            \
    return guarded(                                                                                        \
        __func__, [&]() __attribute__((always_inline)) { return blocking(unwrap(comm), {__VA_ARGS__}); }); \
  }                                                                                                        \
  tutti_status tutti_i##name(tutti_comm* comm LIST parameters, tutti_request** request) {                  \
    return guarded(__func__, [&] { return requested(unwrap(comm), {__VA_ARGS__}, true, request); });       \
  }                                                                                                        \
  tutti_status tutti_##name##_init(tutti_comm* comm LIST parameters, tutti_request** request) {            \
    return guarded(__func__, [&] { return requested(unwrap(comm), {__VA_ARGS__}, false, request); });      \
  }

// clang-format off
CALL(barrier, (), Collective::barrier)
CALL(broadcast, (void* data, size_t count, tutti_dtype dtype, int root),
     Collective::broadcast, data, data, count, dtype, TUTTI_SUM, root)
CALL(allreduce, (const void* in, void* out, size_t count, tutti_dtype dtype, tutti_op op),
     Collective::allreduce, in, out, count, dtype, op)
CALL(reduce, (const void* in, void* out, size_t count, tutti_dtype dtype, tutti_op op, int root),
     Collective::reduce, in, out, count, dtype, op, root)
CALL(reduce_scatter, (const void* in, void* out, size_t count, tutti_dtype dtype, tutti_op op),
     Collective::reduce_scatter, in, out, count, dtype, op)
CALL(scan, (const void* in, void* out, size_t count, tutti_dtype dtype, tutti_op op),
     Collective::scan, in, out, count, dtype, op)
CALL(exscan, (const void* in, void* out, size_t count, tutti_dtype dtype, tutti_op op),
     Collective::exscan, in, out, count, dtype, op)
CALL(allgather, (const void* in, void* out, size_t count, tutti_dtype dtype),
     Collective::allgather, in, out, count, dtype)
CALL(alltoall, (const void* in, void* out, size_t count, tutti_dtype dtype),
     Collective::alltoall, in, out, count, dtype)
CALL(gather, (const void* in, void* out, size_t count, tutti_dtype dtype, int root),
     Collective::gather, in, out, count, dtype, TUTTI_SUM, root)
CALL(scatter, (const void* in, void* out, size_t count, tutti_dtype dtype, int root),
     Collective::scatter, in, out, count, dtype, TUTTI_SUM, root)

CALL(reduce_scatterv, (const void* in, void* out, const size_t* counts, tutti_dtype dtype, tutti_op op),
     .kind = Collective::reduce_scatter, .in = in, .out = out, .dtype = dtype, .op = op, .varied = true,
     .in_counts = {counts})
CALL(allgatherv, (const void* in, void* out, const size_t* counts, const size_t* offsets, tutti_dtype dtype),
     .kind = Collective::allgather, .in = in, .out = out, .dtype = dtype, .varied = true,
     .out_counts = {counts, offsets})
CALL(alltoallv, (const void* in, const size_t* in_counts, const size_t* in_offsets,
                 void* out, const size_t* out_counts, const size_t* out_offsets, tutti_dtype dtype),
     .kind = Collective::alltoall, .in = in, .out = out, .dtype = dtype, .varied = true,
     .in_counts = {in_counts, in_offsets}, .out_counts = {out_counts, out_offsets})
CALL(gatherv, (const void* in, size_t count, void* out, const size_t* counts, const size_t* offsets,
               tutti_dtype dtype, int root),
     .kind = Collective::gather, .in = in, .out = out, .dtype = dtype, .root = root, .varied = true,
     .in_counts = {.own = count}, .out_counts = {counts, offsets})
CALL(scatterv, (const void* in, const size_t* counts, const size_t* offsets, void* out, size_t count,
                tutti_dtype dtype, int root),
     .kind = Collective::scatter, .in = in, .out = out, .dtype = dtype, .root = root, .varied = true,
     .in_counts = {counts, offsets}, .out_counts = {.own = count})

CALL(send, (const void* data, size_t count, tutti_dtype dtype, int peer, int tag),
     Collective::message, data, nullptr, count, dtype, TUTTI_SUM, peer, tag, true)
CALL(recv, (void* data, size_t count, tutti_dtype dtype, int peer, int tag),
     Collective::message, nullptr, data, count, dtype, TUTTI_SUM, peer, tag)
// clang-format on
