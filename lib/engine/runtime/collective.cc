#include "lib/engine/runtime/collective.h"

namespace tutti::core {

std::string CollectiveRequest::what() const {
  return text(signature().form_name(), " #", MatchContext::call_number(sequence()));
}

// Another thread may finish a request. A call without one stays on the caller's thread, and follows a request's end.
void CollectiveRequest::capture_float_mode() noexcept {
  if (communicator_.context().flags & TUTTI_CALLERS_FLOAT_MODE) execution_->use(FloatMode::current());
}

CollectiveRequest::~CollectiveRequest() {
  if (communicator_.context().flags & TUTTI_CALLERS_FLOAT_MODE) execution_->use(FloatMode::ambient());
}

bool CollectiveRequest::may_involve_gpu(const Communicator& communicator, const Execution& execution) noexcept try {
  const bool pinned_too = communicator.orders_pinned();
  return gpu_driver_loaded() &&
         (locate(execution.buffer(0), pinned_too).gpu || locate(execution.buffer(1), pinned_too).gpu);
} catch (...) {
  return true;  // a request will report it
}

void CollectiveRequest::begin() noexcept try {
  if (signature().sparse()) communicator_.record_parts(execution_->schedule());
  number(communicator_, *execution_);
  capture_float_mode();
  if (communicator_.context().trace) began_ = Clock::now();
  if (communicator_.seeks_gpus && gpu_driver_loaded())
    execution_->stage_gpu_buffers({communicator_.order(execution_->buffer(0), gpu_stream),
                                   communicator_.order(execution_->buffer(1), gpu_stream)});
} catch (...) {
  group.fail_on_exception();
}

bool CollectiveRequest::step() { return run(*execution_); }

void CollectiveRequest::clean_up(bool failed) noexcept {
  if (failed) execution_->abandon();
  communicator_.failure_reported |= failed;
  const Schedule& schedule = execution_->schedule();
  if (Trace* trace = communicator_.context().trace.get())
    trace->call(signature().name(), schedule.algorithm, MatchContext::call_number(sequence()),
                std::ranges::max(schedule.all_bytes), began_);
}

}  // namespace tutti::core
