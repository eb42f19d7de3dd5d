#include "lib/engine/runtime/collective.h"

namespace tutti::core {

std::string CollectiveRequest::what() const {
  return text(signature().name(), execution_->schedule().call.varied ? "v #" : " #", Stream::call_number(sequence()));
}

bool CollectiveRequest::may_be_on_gpu(const Execution& execution) noexcept try {
  return gpu_driver_loaded() && (find_gpu(execution.buffer(0)) || find_gpu(execution.buffer(1)));
} catch (...) {
  return true;  // a request will report it
}

void CollectiveRequest::begin() noexcept try {
  number(communicator_, *execution_);
  if (communicator_.context().trace) began_ = Clock::now();
  if (communicator_.seeks_gpus && gpu_driver_loaded()) {
    void* stream = communicator_.gpu_stream;
    execution_->mirror({GpuBuffer(execution_->buffer(0), stream), GpuBuffer(execution_->buffer(1), stream)});
  }
} catch (...) {
  group.fail_on_exception();
}

bool CollectiveRequest::step() { return run(*execution_); }

void CollectiveRequest::clean_up(bool failed) noexcept {
  if (failed) execution_->abandon();
  const Schedule& schedule = execution_->schedule();
  if (Trace* trace = communicator_.context().trace.get())
    trace->call(signature().name(), schedule.algorithm, Stream::call_number(sequence()),
                std::ranges::max(schedule.all_bytes), began_);
}

}  // namespace tutti::core
