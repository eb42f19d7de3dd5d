#include "lib/api/requests.h"

using namespace tutti::core;

tutti_status tutti_request::start() {
  Context& context = owner->context();
  context.handle_urgent_events();
  call.start();
  context.driver.hand_over();
  return call.ended() ? outcome(call) : TUTTI_OK;
}

std::shared_ptr<Communicator> tutti_request::free() {
  std::shared_ptr<Communicator> share = std::move(owner);
  share->context().memory.destroy(this);
  return share;
}

namespace {

// Runs `body` under the lock.
template <class Body>
tutti_status with_request(const char* function, tutti_request* handle, Body body) {
  return guarded(function, [&]() -> tutti_status {
    tutti_request& request = required(handle, "the request");
    Context& context = usable(*request.owner).context();
    std::shared_ptr<Communicator> share;
    const std::lock_guard lock(context.lock);
    const tutti_status status = body(request, context.driver);
    if (request.abandoned && request.call.waiters == 0) share = request.free();
    context.requests.run_callbacks();  // last, as one may free the request
    return status;
  });
}

void wait_for_end(Request& call, Driver& driver, Time limit = Time::max()) {
  if (call.ended()) return;
  driver.wait(call, limit);
  driver.hand_over();
}

// Runs `look` once whatever has arrived has been taken in.
template <class Look>
void after_progress(Communicator& communicator, Look look) {
  Context& context = communicator.context();
  const std::lock_guard lock(context.lock);
  context.handle_events();
  context.driver.poll();
  look();
  context.driver.leave(false);
}

}  // namespace

tutti_status tutti_wait(tutti_request* request) {
  return with_request(__func__, request, [](tutti_request& held, Driver& driver) {
    wait_for_end(held.call, driver);
    return outcome(held.call);
  });
}

tutti_status tutti_wait_for(tutti_request* request, int64_t timeout_ms, int* done) {
  return with_request(__func__, request, [&](tutti_request& held, Driver& driver) -> tutti_status {
    required(done, "done");
    wait_for_end(held.call, driver, Clock::now() + deadline_from(timeout_ms));
    *done = held.call.ended();
    return *done ? outcome(held.call) : TUTTI_OK;
  });
}

tutti_status tutti_request_set_timeout(tutti_request* request, int64_t timeout_ms) {
  return with_request(__func__, request, [&](tutti_request& held, Driver& driver) {
    driver.note_own_deadline();
    held.call.timeout = timeout_ms ? std::optional(deadline_from(timeout_ms)) : std::nullopt;
    return tutti_status{TUTTI_OK};
  });
}

tutti_status tutti_request_set_stream(tutti_request* request, void* stream) {
  return with_request(__func__, request, [&](tutti_request& held, Driver& /*driver*/) {
    if (!held.call.ended()) fail(TUTTI_ERR_ARGUMENT, "the request is running; give it its stream before tutti_start");
    held.owner->expect_gpu_buffers();
    held.call.gpu_stream = stream;
    return tutti_status{TUTTI_OK};
  });
}

tutti_status tutti_test(tutti_request* request, int* done) {
  return with_request(__func__, request, [&](tutti_request& held, Driver& driver) -> tutti_status {
    required(done, "done");
    if (!held.call.ended()) driver.test(held.call);
    *done = held.call.ended();
    return *done ? outcome(held.call) : TUTTI_OK;
  });
}

tutti_status tutti_start(tutti_request* request) {
  return with_request(__func__, request, [](tutti_request& held, Driver& /*driver*/) {
    if (held.owner->destroyed()) fail(TUTTI_ERR_ARGUMENT, "the request's communicator has been destroyed");
    if (!held.call.ended()) fail(TUTTI_ERR_ARGUMENT, "the request is still running");
    return held.start();
  });
}

tutti_status tutti_on_completion(tutti_request* request, tutti_callback callback, void* context) {
  std::optional<tutti_status> ended;
  const tutti_status status = with_request(__func__, request, [&](tutti_request& held, Driver& /*driver*/) {
    required(callback, "the callback");
    if (held.call.has_callback()) fail(TUTTI_ERR_ARGUMENT, "the request already has a callback");
    if (held.call.ended())
      ended = outcome(held.call);
    else
      held.call.on_completion(callback, context);
    return tutti_status{TUTTI_OK};
  });
  if (ended) callback(*ended, context);
  return status;
}

const char* tutti_request_error(const tutti_request* request) {
  return request && request->call.status() != TUTTI_OK ? request->call.error().c_str() : "";
}

tutti_status tutti_request_free(tutti_request* request) {
  if (!request || request->owner->inherited()) return TUTTI_OK;
  return with_request(__func__, request, [](tutti_request& held, Driver& driver) {
    wait_for_end(held.call, driver);
    held.abandoned = true;
    return tutti_status{TUTTI_OK};
  });
}

tutti_status tutti_progress(tutti_comm* comm) {
  return guarded(__func__, [&] {
    Communicator& communicator = unwrap(comm);
    after_progress(communicator, [&] { communicator.context().driver.watch_unattended(); });
  });
}

tutti_status tutti_probe(tutti_comm* comm, int tag, int* peer) {
  return guarded(__func__, [&] {
    Communicator& communicator = unwrap(comm);
    required(peer, "the result") = -1;
    if (tag < TUTTI_ANY_TAG) fail(TUTTI_ERR_ARGUMENT, "the tag is ", tag, "; it must be 0 or more, or TUTTI_ANY_TAG");
    after_progress(communicator, [&] {
      if (communicator.failed()) {
        communicator.failure_reported = true;
        fail(communicator.failure().status, communicator.failure().cause);
      }
      if (const Message* message = communicator.matching().mailbox.peek(kAny, tag))
        *peer = communicator.rank_of(message->source->rank);
    });
  });
}
