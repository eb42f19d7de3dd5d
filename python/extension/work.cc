#include "python/extension/work.h"

#include <thread>

namespace tutti::pytorch {

using namespace std::chrono_literals;

Work::Work(c10d::OpType type, Call call, std::vector<at::Tensor> results, std::chrono::milliseconds limit, int source)
    : c10d::Work(tutti_rank(call.comm()), type),
      call_(std::make_shared<Call>(std::move(call))),
      results_(std::move(results)),
      future_(c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors())),
      limit_(limit),
      source_(source) {}

Work::Work(Call call, std::vector<at::Tensor> results, Wildcard wildcard)
    : Work(c10d::OpType::RECVANYSOURCE, std::move(call), std::move(results), 0ms) {
  wildcard_ = wildcard;
  lacks_sender_ = true;
}

std::shared_ptr<Call> Work::call() const {
  const std::lock_guard lock(mutex_);
  return call_;
}

bool Work::settle(bool block) {
  const auto running = call();
  if (!running || lacks_sender_) return !running;
  std::exception_ptr error;
  for (const Call::Request& request : running->requests()) {
    int done = 1;
    const tutti_status status = block ? tutti_wait(request.get()) : tutti_test(request.get(), &done);
    if (!done) return false;
    if (!error) error = error_of(status);
  }
  complete(error);
  return true;
}

void Work::complete(std::exception_ptr error) {
  std::shared_ptr<Call> ended;  // let go without the mutex: freeing a tensor may take the GIL
  {
    const std::lock_guard lock(mutex_);
    ended = std::move(call_);
    if (!ended) return;
    try {
      if (!error) ended->deliver();
    } catch (...) {
      error = std::current_exception();
    }
    exception_ = error;
    completed_ = true;
  }
  ended.reset();
  if (error) return future_->setError(error);
  future_->markCompleted(results_);
}

// Tutti's own wait cannot be left while the call goes on, so a wait with a limit polls.
bool Work::wait(std::chrono::milliseconds limit) {
  if (limit <= 0ms) limit = limit_;
  const auto start = std::chrono::steady_clock::now();
  while (!settle(limit <= 0ms)) {
    const auto waited = std::chrono::steady_clock::now() - start;
    // The group's own timeout fails the group. Tutti applies it to every call that it knows of.
    const auto allowed = limit <= 0ms && lacks_sender_ ? wildcard_.timeout : limit;
    if (allowed > 0ms && std::chrono::floor<decltype(limit)>(waited) >= allowed) {
      if (limit <= 0ms) abort();
      C10_THROW_ERROR(DistBackendError, c10::str("tutti: timed out after ", allowed.count(), " ms of waiting for ",
                                                 c10d::opTypeToString(opType_)));
    }
    if (run_signal_handlers()) {
      abort();
      break;
    }
    std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>(waited / 8, 1ms));
  }
  check(TUTTI_OK);
  if (const auto error = exception()) std::rethrow_exception(error);
  return true;
}

void Work::abort() {
  if (const auto running = call()) tutti_abort(running->comm());
}

std::vector<at::Tensor> Work::result() {
  TORCH_CHECK(isCompleted(), "tutti: the work has no result yet; wait for it first");
  return results_;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  // A callback that waits for this future, as PowerSGD's do, would hold up the very thread that has to complete it.
  if (completes_futures && !c10d::isP2POp(opType_)) settle(true);
  const CtrlC from_now;
  const std::lock_guard lock(mutex_);
  ctrl_c_ = from_now;
  return future_;
}

bool Work::find_sender() {
  const auto running = call();
  try {
    int sender = -1;
    check(tutti_probe(running->comm(), wildcard_.tag, &sender));
    if (sender < 0) return false;
    const Flat& into = wildcard_.into;
    running->run(tutti_recv, tutti_irecv, into.data, into.count, into.dtype, sender, wildcard_.tag);
    source_ = sender;
  } catch (...) {
    complete(std::current_exception());
  }
  lacks_sender_ = false;
  return true;
}

void Work::heed_ctrl_c() {
  std::unique_lock lock(mutex_);
  const auto ctrl_c = ctrl_c_;
  lock.unlock();
  if (ctrl_c && ctrl_c->pressed()) abort();
}

}  // namespace tutti::pytorch
