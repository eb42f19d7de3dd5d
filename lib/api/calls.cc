// Every call, in its three forms. Blocking is start and then wait; persistent is neither.
#include "lib/api/arguments.h"
#include "lib/api/requests.h"

using namespace tutti::core;
using tutti::plan::Collective;

namespace {

// Another thread may destroy the communicator while this one waits, so `share` must outlast the lock.
tutti_status wait_for_end(Communicator& communicator, Request& request, std::shared_ptr<Communicator>& share) {
  Driver& driver = communicator.context().driver;
  const bool waits = !request.ended();
  if (waits) {
    share = communicator.share();
    driver.wait(request);
  }
  driver.leave(waits);
  return outcome(request);
}

[[gnu::always_inline]] inline bool may_do_without_request(const Communicator& communicator,
                                                          const Execution& execution) {
  return execution.quick() && !communicator.failed() && CollectiveRequest::on_host(communicator, execution);
}

// These three are handed the lock.
[[gnu::noinline]] tutti_status run_as_request(Communicator& communicator, ScheduleCache::Slot* execution,
                                              bool resuming) {
  std::shared_ptr<Communicator> share;
  const std::lock_guard lock(communicator.context().lock, std::adopt_lock);
  CollectiveRequest request(communicator, Lease(execution));
  request.start(resuming);
  return wait_for_end(communicator, request, share);
}

[[gnu::noinline]] tutti_status run_afresh(Communicator& communicator, Arguments arguments) {
  Context& context = communicator.context();
  std::unique_lock lock(context.lock, std::adopt_lock);
  Lease execution = prepare_afresh(communicator, arguments);
  if (arguments.varied && arguments.kind == Collective::alltoall) communicator.record_parts(execution->schedule());
  context.handle_urgent_events();
  const bool quick = may_do_without_request(communicator, *execution);
  if (!quick || !CollectiveRequest::try_without(communicator, *execution))
    return lock.release(), run_as_request(communicator, execution.release(), quick);
  execution.reset();
  context.driver.leave(false);
  return TUTTI_OK;
}

// So that the caller need not lay out a whole Arguments on its stack.
[[gnu::noinline]] tutti_status run_afresh(Communicator& communicator, const void* in, void* out, size_t count,
                                          tutti_dtype dtype, tutti_op op, int root, Collective kind) {
  return run_afresh(communicator, {kind, in, out, count, dtype, op, root});
}

[[gnu::always_inline]] inline tutti_status blocking(Communicator& communicator, const Arguments& arguments) {
  Context& context = communicator.context();
  context.lock.lock();
  if (arguments.varied) return run_afresh(communicator, arguments);
  ScheduleCache::Slot* const execution = context.urgent() ? nullptr : prepare_repeat(communicator, arguments);
  if (!execution) [[unlikely]]
    return run_afresh(communicator, arguments.in, arguments.out, arguments.count, arguments.dtype, arguments.op,
                      arguments.root, arguments.kind);
  const bool quick = may_do_without_request(communicator, *execution);
  if (!quick || !CollectiveRequest::try_without(communicator, *execution)) [[unlikely]]
    return run_as_request(communicator, ScheduleCache::take(execution->entry), quick);
  const std::lock_guard lock(context.lock, std::adopt_lock);
  context.driver.leave(false);
  return TUTTI_OK;
}

template <class Kind>
tutti_status run_message(Communicator& communicator, const MessageArguments& arguments) {
  Context& context = communicator.context();
  std::shared_ptr<Communicator> share;
  const std::lock_guard lock(context.lock);
  Kind request(communicator, arguments);
  context.handle_urgent_events();
  request.start();
  return wait_for_end(communicator, request, share);
}

tutti_status blocking(Communicator& communicator, const P2pArguments& given) {
  const auto run = given.sends ? run_message<SendRequest> : run_message<ReceiveRequest>;
  return run(communicator, prepare(communicator, given));
}

tutti_request* make_request(Communicator& communicator, const Arguments& arguments) {
  return tutti_request::make<CollectiveRequest>(communicator, prepare(communicator, arguments));
}

tutti_request* make_request(Communicator& communicator, const P2pArguments& given) {
  const MessageArguments arguments = prepare(communicator, given);
  return given.sends ? tutti_request::make<SendRequest>(communicator, arguments)
                     : tutti_request::make<ReceiveRequest>(communicator, arguments);
}

template <class Given>
tutti_status requested(Communicator& communicator, const Given& arguments, bool start, tutti_request** result) {
  required(result, "the request") = nullptr;
  const std::lock_guard lock(communicator.context().lock);
  tutti_request* made = make_request(communicator, arguments);
  const tutti_status status = start ? made->start() : TUTTI_OK;
  if (status == TUTTI_OK)
    *result = made;
  else
    made->free();
  communicator.context().requests.run_callbacks();
  return status;
}

}  // namespace

#define LIST(...) __VA_OPT__(, ) __VA_ARGS__
#define FORMS(Given, name, parameters, ...)                                                                     \
  tutti_status tutti_##name(tutti_comm* comm LIST parameters) {                                                 \
    return guarded(                                                                                             \
        __func__, [&]() __attribute__((always_inline)) { return blocking(unwrap(comm), Given{__VA_ARGS__}); }); \
  }                                                                                                             \
  tutti_status tutti_i##name(tutti_comm* comm LIST parameters, tutti_request** request) {                       \
    return guarded(__func__, [&] { return requested(unwrap(comm), Given{__VA_ARGS__}, true, request); });       \
  }                                                                                                             \
  tutti_status tutti_##name##_init(tutti_comm* comm LIST parameters, tutti_request** request) {                 \
    return guarded(__func__, [&] { return requested(unwrap(comm), Given{__VA_ARGS__}, false, request); });      \
  }
#define CALL(...) FORMS(Arguments, __VA_ARGS__)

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

FORMS(P2pArguments, send, (const void* data, size_t count, tutti_dtype dtype, int peer, int tag),
      .sends = true, .strict = true, .data = data, .count = count, .dtype = dtype, .peer = peer, .tag = tag)
FORMS(P2pArguments, recv, (void* data, size_t count, tutti_dtype dtype, int peer, int tag),
      .sends = false, .strict = true, .data = data, .count = count, .dtype = dtype, .peer = peer, .tag = tag)
FORMS(P2pArguments, send_bytes, (const void* data, size_t bytes, int peer, int tag),
      .sends = true, .strict = false, .data = data, .count = bytes, .dtype = TUTTI_UINT8, .peer = peer, .tag = tag)
FORMS(P2pArguments, recv_bytes, (void* data, size_t capacity, int source, int tag, tutti_envelope* envelope),
      .sends = false, .strict = false, .data = data, .count = capacity, .dtype = TUTTI_UINT8, .peer = source,
      .tag = tag, .envelope = envelope)
// clang-format on
