#include "lib/engine/runtime/collective.h"

namespace tutti::core {

std::string CollectiveRequest::what() const {
  return text(signature().name(), execution_->schedule().call.varied ? "v #" : " #", Stream::call_number(sequence()));
}

void CollectiveRequest::begin() noexcept {
  number(communicator_, *execution_);
  if (communicator_.context().trace) began_ = Clock::now();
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
