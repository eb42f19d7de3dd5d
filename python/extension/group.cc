#include "python/extension/group.h"

#include <pthread.h>

#include <set>
#include <thread>

namespace tutti::pytorch {
namespace {

constexpr std::chrono::seconds kTimeToDrain{5};
constexpr std::chrono::microseconds kProbePeriod{200}, kCtrlCPeriod{100'000};

}  // namespace

Comm Group::comm() const {
  const std::lock_guard lock(mutex_);
  TORCH_CHECK_WITH(DistBackendError, comm_, "tutti: the process group has been destroyed");
  return comm_;
}

c10::intrusive_ptr<Work> Group::adopt(c10::intrusive_ptr<Work> work) {
  if (work->settle(false)) return work;
  const bool watched = !work->lacks_sender();
  std::unique_lock lock(mutex_);
  if (!serving_) std::thread(&Group::serve, shared_from_this()).detach();
  serving_ = true;
  Pending& pending = pending_.emplace_back(Pending{this, work, watched});
  if (!watched || pending_.size() == 1) {
    news_ = true;
    due_.notify_one();
  }
  lock.unlock();
  if (watched) watch(pending);
  return work;
}

void Group::watch(Pending& pending) {
  if (const auto call = pending.work->call()) {
    {
      const std::lock_guard lock(mutex_);
      pending.running += call->requests().size();
    }
    for (const Call::Request& request : call->requests())
      if (const tutti_status status = tutti_on_completion(request.get(), count_down, &pending))
        count_down(status, &pending);
  }
  count_down(TUTTI_OK, &pending);
}

void Group::count_down(tutti_status /*status*/, void* pending) {
  auto& [group, work, watched, running] = *static_cast<Pending*>(pending);
  const std::lock_guard lock(group->mutex_);
  if (--running) return;
  group->news_ = true;
  group->due_.notify_one();
}

void Group::serve() {
  pthread_setname_np(pthread_self(), "tutti-futures");
  completes_futures = true;
  std::unique_lock lock(mutex_);
  while (comm_ || !pending_.empty()) {
    std::set<int> unheard;  // tags on which an older wildcard has first claim
    for (auto next = pending_.begin(); next != pending_.end();) {
      Pending& pending = *next;
      const bool ended = pending.running == 0;
      lock.unlock();
      if (ended) {
        pending.work->settle(true);
        pending.work.reset();
      } else {
        pending.work->heed_ctrl_c();
      }
      if (!pending.watched) {
        const int tag = pending.work->wildcard_tag();
        pending.watched = !unheard.contains(tag) && pending.work->find_sender();
        if (pending.watched)
          watch(pending);
        else
          unheard.insert(tag);
      }
      lock.lock();
      next = ended ? pending_.erase(next) : std::next(next);
    }
    if (pending_.empty()) {
      drained_.notify_all();
      due_.wait(lock, [&] { return news_ || !comm_; });
    } else {
      due_.wait_for(lock, unheard.empty() ? kCtrlCPeriod : kProbePeriod, [&] { return news_; });
    }
    news_ = false;
  }
  serving_ = false;
}

void Group::abort() {
  std::unique_lock lock(mutex_);
  const Comm comm = comm_;
  lock.unlock();
  if (comm) tutti_abort(comm.get());
}

void Group::close() {
  if (getpid() != owner_) return;  // a forked child has neither the thread nor a part in the job
  std::unique_lock lock(mutex_);
  const auto drain = [&] {
    return completes_futures || drained_.wait_for(lock, kTimeToDrain, [&] { return pending_.empty(); });
  };
  if (!drain()) {
    lock.unlock();
    abort();
    lock.lock();
    drain();
  }
  const Comm last = std::move(comm_);
  due_.notify_one();
  lock.unlock();
}

}  // namespace tutti::pytorch
