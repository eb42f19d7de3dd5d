#include "python/extension/work_queue.h"

#include <pthread.h>

namespace tutti::pytorch {
namespace {

constexpr std::chrono::milliseconds kTimeToDrain{5000};

thread_local const WorkQueue* served = nullptr;

struct Ticket {
  WorkQueue* group;
  uint64_t number;
};

}  // namespace

Comm WorkQueue::comm() const {
  const Lock lock(mutex_);
  TORCH_CHECK_WITH(DistBackendError, comm_, "tutti: the process group has been destroyed");
  return comm_;
}

void WorkQueue::set_timeout(Timeout timeout) {
  if (timeout_.load() == timeout) return;
  const Lock lock(mutex_);
  timeout_ = timeout;
  if (comm_) set_deadline(comm_, timeout);
}

bool WorkQueue::on_own_thread() const { return served == this; }

uint64_t WorkQueue::last_with_callbacks() const {
  const auto found = std::find_if(promised_.rbegin(), promised_.rend(),
                                  [&](uint64_t number) { return may_call_back(pending_.at(number).future); });
  return found == promised_.rend() ? 0 : *found;
}

void WorkQueue::submit(const c10::intrusive_ptr<Work>& work) {
  const bool barrier = work->retrieveOpType() == c10d::OpType::BARRIER;
  std::vector<c10::intrusive_ptr<Work>> earlier;
  Lock lock(mutex_);
  if (!serving_) std::thread(&WorkQueue::serve, shared_from_this()).detach();
  serving_ = true;
  const uint64_t number = work->number = ++submitted_;
  Pending& pending = pending_[number] = {work};
  if (!work->is_message()) {
    const bool in_callback = on_own_thread();
    if (barrier && in_callback)
      for (const uint64_t other : collectives_) earlier.push_back(pending_.at(other).work);
    if (!in_callback && !collectives_.empty()) pending.after = barrier ? *collectives_.rbegin() : last_with_callbacks();
    collectives_.insert(number);
    ++pending_collectives_;
    if (pending.after || (!in_callback && !deferred_.empty())) {
      deferred_.push_back(number);
      return news_.notify_one();
    }
  }
  lock.unlock();
  for (const auto& other : earlier) other->settle(Until::max());
  if (const auto refusal = work->start()) {
    work->settle(Until::max());
    std::rethrow_exception(refusal);
  }
}

void WorkQueue::watch(uint64_t number, const TensorCall& call) {
  Lock lock(mutex_);
  const auto found = pending_.find(number);
  if (found == pending_.end()) return;
  found->second.running += call.requests().size() + 1;
  lock.unlock();
  for (const TensorCall::Request& request : call.requests()) {
    auto* ticket = new Ticket{this, number};
    if (const tutti_status status = tutti_on_completion(request.get(), count_down, ticket)) count_down(status, ticket);
  }
  count_down(TUTTI_OK, new Ticket{this, number});
}

void WorkQueue::count_down(tutti_status /*status*/, void* ticket) {
  const auto [group, number] = *std::unique_ptr<Ticket>(static_cast<Ticket*>(ticket));
  const Lock lock(group->mutex_);
  const auto found = group->pending_.find(number);
  if (found == group->pending_.end() || --found->second.running || found->second.work->awaited()) return;
  group->due_.push_back(number);
  group->news_.notify_one();
}

void WorkQueue::note_settled(uint64_t number, std::atomic<bool>& flag) {
  Lock lock(mutex_);
  Pending& pending = pending_.at(number);
  flag = pending.settled = true;
  if (!pending.future) return retire(number, lock);
  if (pending.work->is_message()) due_.push_back(number);
  news_.notify_one();
}

bool WorkQueue::promise(uint64_t number, const Future& future, const CtrlC& from_now) {
  const Lock lock(mutex_);
  const auto found = pending_.find(number);
  if (found == pending_.end()) return false;
  Pending& pending = found->second;
  if (!pending.future && futures_++ == 0) news_.notify_one();
  pending.future = future;
  pending.ctrl_c = from_now;
  if (!pending.work->is_message()) promised_.insert(number);
  return true;
}

void WorkQueue::retire(uint64_t number, Lock& lock) {
  auto over = pending_.extract(number);
  futures_ -= over.mapped().future.defined();
  promised_.erase(number);
  pending_collectives_ -= collectives_.erase(number);
  if (!deferred_.empty() || !comm_) news_.notify_one();
  retired_.notify_all();
  lock.unlock();
  over = {};  // freeing a tensor may take the GIL
  lock.lock();
}

// It stays in the queue until it has started, so that no other thread's collective overtakes it.
void WorkQueue::start_first_deferred(Lock& lock) {
  auto work = pending_.at(deferred_.front()).work;
  lock.unlock();
  work->start();
  work.reset();
  lock.lock();
  deferred_.pop_front();
}

void WorkQueue::start_up_to(uint64_t number) {
  Lock lock(mutex_);
  while (std::ranges::count(deferred_, number)) start_first_deferred(lock);
}

bool WorkQueue::serve_one(Lock& lock) {
  if (!deferred_.empty() && *collectives_.begin() > pending_.at(deferred_.front()).after) {
    start_first_deferred(lock);
    return true;
  }
  uint64_t number = 0;
  if (!due_.empty())
    number = due_.front(), due_.pop_front();
  else if (!promised_.empty() && pending_.at(*promised_.begin()).settled)
    number = *promised_.begin();
  else
    return false;
  const auto found = pending_.find(number);
  if (found == pending_.end()) return true;
  auto work = found->second.work;
  const bool settled = found->second.settled;
  const bool in_turn = settled && (work->is_message() || number == *promised_.begin());
  lock.unlock();
  if (in_turn) work->complete_future();
  if (!settled) work->settle({});
  work.reset();
  lock.lock();
  if (in_turn) retire(number, lock);
  return true;
}

void WorkQueue::heed_ctrl_c(Lock& lock) {
  const auto first = std::ranges::find_if(pending_, [](const auto& entry) { return entry.second.ctrl_c.has_value(); });
  if (first == pending_.end()) return;
  const CtrlC ctrl_c = *first->second.ctrl_c;
  lock.unlock();
  if (ctrl_c.pressed()) abort();
  lock.lock();
}

void WorkQueue::serve() {
  pthread_setname_np(pthread_self(), "tutti-futures");
  served = this;
  Lock lock(mutex_);
  while (comm_ || !pending_.empty()) {
    if (serve_one(lock)) continue;
    if (futures_ == 0)
      news_.wait(lock);
    else if (news_.wait_for(lock, kCtrlCPeriod) == std::cv_status::timeout)
      heed_ctrl_c(lock);
  }
  serving_ = false;
}

void WorkQueue::abort() {
  std::vector<c10::intrusive_ptr<Work>> works;
  Lock lock(mutex_);
  const Comm comm = comm_;
  for (const uint64_t number : collectives_) works.push_back(pending_.at(number).work);
  lock.unlock();
  if (comm) tutti_abort(comm.get());
  for (const auto& work : works) work->abort_sequel();
}

// Waits until no work that matters is pending. False if the limit or a signal came first.
bool WorkQueue::drain(bool (*matters)(const Work&), Timeout limit) {
  const auto drained = [&] {
    return std::ranges::none_of(pending_, [&](const auto& entry) { return matters(*entry.second.work); });
  };
  // Beneath a handler lies a wait, in which nothing moves until the handler returns.
  for (const Until end = in_signal_handler() ? Until() : until(limit);;) {
    Lock lock(mutex_);
    if (retired_.wait_until(lock, std::min(end, until(kCtrlCPeriod)), drained)) return true;
    lock.unlock();
    if (Until::clock::now() >= end || run_signal_handlers()) return false;
  }
}

void WorkQueue::close(bool hurried) {
  if (getpid() != owner_) return;  // a forked child has neither the thread nor a part in the job
  if (on_own_thread()) return std::thread(&WorkQueue::close, shared_from_this(), hurried).detach();
  const auto collective = [](const Work& work) { return !work.is_message(); };
  const auto send = [](const Work& work) { return work.retrieveOpType() == c10d::OpType::SEND; };
  if (!drain(collective, hurried ? kTimeToDrain : kNoTimeout) || !drain(send, kTimeToDrain)) abort();
  Lock lock(mutex_);
  Comm last = std::move(comm_);
  news_.notify_one();
  lock.unlock();
  last.reset();  // which ends the receives
  drain([](const Work& /*work*/) { return true; }, kTimeToDrain);
  check(TUTTI_OK);
}

}  // namespace tutti::pytorch
