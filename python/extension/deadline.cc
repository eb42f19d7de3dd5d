#include "python/extension/deadline.h"

namespace tutti::pytorch {

using namespace std::chrono_literals;

Deadline::Deadline(const Comm& comm, Timeout of_group) : comm_(comm), of_group_(of_group), current_(of_group) {
  set_deadline(comm, of_group);
}

void Deadline::set_of_group(Timeout timeout) {
  const std::lock_guard lock(mutex_);
  of_group_ = timeout;
  apply();
}

Timeout Deadline::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

void Deadline::add(Timeout own) {
  const std::lock_guard lock(mutex_);
  own > 0ms ? void(own_.insert(own)) : void(++ordinary_);
  apply();
}

void Deadline::remove(Timeout own) {
  const std::lock_guard lock(mutex_);
  own > 0ms ? void(own_.extract(own)) : void(--ordinary_);
  apply();
}

void Deadline::apply() {
  Timeout wanted = of_group_;
  if (!own_.empty() && (!ordinary_ || (wanted > 0ms && *own_.rbegin() > wanted))) wanted = *own_.rbegin();
  if (extensions_) wanted = 0ms;
  if (wanted == std::exchange(current_, wanted)) return;
  if (const Comm comm = comm_.lock()) set_deadline(comm, wanted);
}

Deadline::Extension::Extension(Deadline& deadline, Timeout limit) {
  const std::lock_guard lock(deadline.mutex_);
  extended_ = limit >= deadline.current_ ? &deadline : nullptr;
  if (extended_) ++deadline.extensions_, deadline.apply();
}

Deadline::Extension::~Extension() {
  if (!extended_) return;
  const std::lock_guard lock(extended_->mutex_);
  --extended_->extensions_;
  extended_->apply();
}

}  // namespace tutti::pytorch
