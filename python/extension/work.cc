#include "python/extension/work.h"

#include <c10/util/ScopeExit.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "python/extension/work_queue.h"

namespace tutti::pytorch {

using namespace std::chrono_literals;

FinishedWork::FinishedWork(int rank, const Summary& summary, const char* profiling_title)
    : c10d::Work(rank, summary.type, profiling_title,
                 profiling_title ? std::optional(summary.inputs.vec()) : std::nullopt),
      results_(summary.outputs.vec()),
      sequence_(summary.sequence) {}

bool FinishedWork::wait(Timeout /*limit*/) {
  synchronize();  // tells a compiled graph that the call is no longer in flight
  return true;
}

Future FinishedWork::getFuture() {
  Future future = make_future(results_);
  future->markCompleted(results_);
  return future;
}

Work::Work(std::shared_ptr<WorkQueue> group, std::shared_ptr<TensorCall> call, const Summary& summary, bool profiled)
    : FinishedWork(call->rank, summary, profiled ? summary.title : nullptr),
      timeout(summary.timeout),
      group_(std::move(group)),
      call_(std::move(call)) {}

std::shared_ptr<TensorCall> Work::call() const {
  const std::lock_guard lock(mutex_);
  return call_;
}

std::exception_ptr Work::start() {
  const auto first = call();
  std::exception_ptr refusal = first->start(group_->sequels, timeout);
  started_ = true;
  note_change();
  group_->watch(number, *first);
  return refusal;
}

void Work::note_change() {
  const std::lock_guard lock(mutex_);
  ++changes_;
  cv_.notify_all();
}

bool Work::settle(Until end) {
  if (!started_) return false;
  const bool block = end == Until::max();
  waiters_ += block;
  const auto leaving = c10::make_scope_exit([&] { waiters_ -= block; });
  while (const auto running = call()) {
    if (!running->ended(end) || running->claimed.test_and_set()) return false;
    conclude(*running);
  }
  return *settled_;
}

// No mutex is held around tensors, since freeing one may take the GIL.
void Work::conclude(TensorCall& call) {
  std::shared_ptr<TensorCall> next;
  std::exception_ptr error;
  try {
    next = call.deliver();
    if (next) next->start(group_->sequels, timeout);
  } catch (...) {
    error = std::current_exception();
    call.abort_sequel();
  }
  source_ = call.source();
  std::unique_lock lock(mutex_);
  call_ = next;
  lock.unlock();
  const auto afterwards = c10::make_scope_exit([&] { note_change(); });
  if (next) return group_->watch(number, *next);
  finish(error);
  group_->note_settled(number, *settled_);
}

// Testing a message would start its deadline, and one that nobody waits for may be idle for good reason.
bool Work::isCompleted() { return is_message() ? settled_->load() : settle({}); }

void Work::await(Timeout limit) {
  const bool in_callback = group_->on_own_thread();
  if (in_callback) group_->start_up_to(number);
  for (const Until end = until(limit);;) {
    const unsigned seen = changes_;
    if (settle(end) && (!future_due_ || in_callback)) return;
    if (run_signal_handlers()) return abort();
    TORCH_CHECK_WITH(DistBackendError, Until::clock::now() < end, "tutti: timed out after ", limit.count(),
                     " ms of waiting for ", c10d::opTypeToString(opType_), " (the timeout has passed)");
    std::unique_lock lock(mutex_);
    cv_.wait_until(lock, std::min(end, until(kCtrlCPeriod)), [&] { return changes_ != seen; });
  }
}

bool Work::wait(Timeout limit) {
  await(limit);
  check(TUTTI_OK);
  if (const auto error = exception()) std::rethrow_exception(error);
  return FinishedWork::wait(limit);
}

void Work::abort() {
  if (!*settled_) group_->abort();
}

void Work::abort_sequel() const {
  if (const auto running = started_ ? call() : nullptr) running->abort_sequel();
}

std::vector<at::Tensor> Work::result() {
  TORCH_CHECK(isCompleted(), "tutti: the work has no result yet; wait for it first");
  return FinishedWork::result();
}

Future Work::getFuture() {
  const CtrlC from_now;
  std::unique_lock lock(mutex_);
  if (!future_) future_ = make_future(FinishedWork::result()), future_due_ = true;
  Future future = future_;
  lock.unlock();
  // A callback that waits for this future, as PowerSGD's do, would hold up the very thread that has to complete it.
  const bool in_callback = group_->on_own_thread() && !is_message();
  if (in_callback) await(kNoTimeout);
  if (in_callback || !group_->promise(number, future, from_now)) complete_future();
  return future;
}

void Work::complete_future() {
  if (completing_future_.test_and_set()) return;
  if (const auto error = exception())
    future_->setError(error);
  else
    future_->markCompleted(FinishedWork::result());
  future_due_ = false;
  note_change();
}

}  // namespace tutti::pytorch
