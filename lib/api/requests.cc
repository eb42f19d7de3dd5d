// Requests. One is a run that its communicator has handed out; it outlives the communicator as an ended run.
#include "lib/api/guard.h"

using namespace tutti::core;

namespace {

// Runs `body` under the token, if the request's communicator still exists.
template <class Body>
tutti_status with_run(const char* function, tutti_request* request, Body body) {
  return guarded(function, [&]() -> tutti_status {
    Run& run = required(reinterpret_cast<Run*>(request), "the request");
    if (!run.owner) return body(run, nullptr);
    Engine& engine = usable(*run.owner).engine();
    const std::lock_guard lock(engine.token);
    const tutti_status status = body(run, &engine);
    engine.waiting.run_callbacks();  // last, as one may free the request
    return status;
  });
}

}  // namespace

tutti_status tutti_wait(tutti_request* request) {
  return with_run(__func__, request, [](Run& run, Engine* engine) {
    if (!run.ended()) engine->waiting.wait(run);
    return outcome(run);
  });
}

tutti_status tutti_test(tutti_request* request, int* done) {
  return with_run(__func__, request, [&](Run& run, Engine* engine) -> tutti_status {
    required(done, "done");
    if (!run.ended()) engine->waiting.test(run);
    *done = run.ended();
    return *done ? outcome(run) : TUTTI_OK;
  });
}

tutti_status tutti_start(tutti_request* request) {
  return with_run(__func__, request, [](Run& run, Engine* engine) -> tutti_status {
    if (!engine) fail(TUTTI_ERR_ARGUMENT, "the request's communicator has been destroyed");
    if (!run.ended()) fail(TUTTI_ERR_ARGUMENT, "the request is still running");
    engine->launch(run, false);
    if (!run.ended()) engine->waiting.call_progress_thread();
    return run.ended() ? outcome(run) : TUTTI_OK;
  });
}

tutti_status tutti_on_completion(tutti_request* request, tutti_callback callback, void* context) {
  std::optional<tutti_status> ended;
  const tutti_status status = with_run(__func__, request, [&](Run& run, Engine* /*engine*/) -> tutti_status {
    required(callback, "the callback");
    if (run.callback) fail(TUTTI_ERR_ARGUMENT, "the request already has a callback");
    if (run.ended()) {
      ended = outcome(run);
    } else {
      run.callback = callback;
      run.callback_context = context;
    }
    return TUTTI_OK;
  });
  if (ended) callback(*ended, context);
  return status;
}

const char* tutti_request_error(const tutti_request* request) {
  const auto* run = reinterpret_cast<const Run*>(request);
  return run && run->status != TUTTI_OK ? run->error.c_str() : "";
}

tutti_status tutti_request_free(tutti_request* request) {
  const auto* held = reinterpret_cast<Run*>(request);
  if (!held || (held->owner && held->owner->inherited())) return TUTTI_OK;
  return with_run(__func__, request, [](Run& run, Engine* engine) -> tutti_status {
    if (!run.ended()) engine->waiting.wait(run);
    if (engine)
      run.taken = false;
    else
      delete &run;
    return TUTTI_OK;
  });
}

tutti_status tutti_probe(tutti_comm* comm, int tag, int* peer) {
  return guarded(__func__, [&] {
    Communicator& communicator = unwrap(comm);
    Engine& engine = communicator.engine();
    required(peer, "the result") = -1;
    const std::lock_guard lock(engine.token);
    engine.attend();
    engine.peers.sweep();
    engine.advance_runs();
    if (communicator.failed()) fail(communicator.failure.status, communicator.failure.cause);
    for (int rank = 0; rank < communicator.size() && *peer < 0; ++rank) {
      const Stream* stream = engine.inbox.find(communicator.message_stream_id(rank, communicator.rank(), tag));
      if (stream && stream->has_strays() && !stream->started(stream->strays.back().header.sequence)) *peer = rank;
    }
    engine.waiting.run_callbacks();
  });
}
