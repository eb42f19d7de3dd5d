#include "lib/engine/runtime/communicator.h"

namespace tutti::core {
namespace {

std::string_view bytes_of_list(const std::vector<int>& ranks) {
  return {reinterpret_cast<const char*>(ranks.data()), ranks.size() * sizeof(int)};
}

}  // namespace

Communicator::Communicator(std::shared_ptr<Context> context, uint64_t id, std::vector<int> members, Duration timeout)
    : MemberGroup(context->groups, id, std::move(members), timeout),
      seeks_gpus(context->settings.gpu_buffers.value_or(gpus_possible())),
      context_(std::move(context)),
      members_digest_(short_digest(bytes_of_list(this->members))) {}

Communicator::Handle Communicator::make(std::shared_ptr<Context> context, uint64_t id, std::vector<int> members,
                                        Duration timeout) {
  const auto made = std::make_shared<Communicator>(std::move(context), id, std::move(members), timeout);
  Context& shared = made->context();
  const std::lock_guard guard(shared.lock);
  if (!shared.groups.add(*made))
    core::fail(TUTTI_ERR_ARGUMENT, "a communicator that was made in the same way, of the same ranks, still exists");
  try {
    shared.failures.catch_up(*made);
    made->matching_ = &shared.inbox.open(*made);
  } catch (...) {
    shared.groups.remove(*made);
    throw;
  }
  made->self_ = made;
  return Handle(made.get());
}

Communicator::Handle Communicator::derive(std::string_view label, uint64_t number, std::vector<int> ranks,
                                          bool counted) {
  std::string name(label);
  name.append(bytes_of(id)).append(bytes_of(number)).append(bytes_of_list(ranks));
  uint64_t digest = short_digest(name);
  std::unique_lock guard(context_->lock);
  if (counted) digest += ++derived_[digest];
  const Duration inherited_timeout = timeout;
  guard.unlock();
  return make(context_, digest, std::move(ranks), inherited_timeout);
}

void Communicator::expect_gpu_buffers() {
  if (context_->settings.gpu_buffers == false)
    core::fail(TUTTI_ERR_ARGUMENT, "TUTTI_GPU_BUFFERS is 0, so calls take only host memory");
  seeks_gpus = true;
}

void Communicator::record_parts(const Schedule& schedule) const {
  matching_->parts.record(MatchContext::call_number(matching_->next()), schedule.transfers.peer_calls);
}

// Each end of a part writes before it reads, so at least one sees what the other has written.
void Communicator::confirm_parts() noexcept try {
  constexpr Duration kTimeToLink = 200ms;
  Context& context = *context_;
  // A peer may already be sending on a link that this end has yet to take into use.
  context.handle_events();
  const Time deadline = Clock::now() + kTimeToLink;
  context.driver.until([&] { return !context.connections.pending() || Clock::now() > deadline; }, nullptr);
  context.leaving = context.groups.all().size() == 1;
  context.driver.poll();
  if (failed()) return;
  for (const int member : members) {
    if (member == self() || matching_->parts.has_final_ack(member)) continue;
    // Shared memory lets a peer send with no link at this end.
    if (context.routes.nearby(member)) context.peers.connect(context.peers[member]);
    if (const Peer* peer = context.peers.find(member); peer && peer->listening())
      context.peers[member].send_control(PartLedger::final_ack(id, matching_->parts.last_received(member)));
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  context.driver.poll();
  if (const auto lost = matching_->parts.dropped())
    fail({TUTTI_ERR_MISMATCH,
          text("ranks differ in call #", lost->call, ": ", describe_self(), " sent a part in alltoallv, but ",
               describe(lost->peer), " did not receive it"),
          -1, lost->call, Signature::of({.kind = plan::Collective::alltoall, .varied = true}, 0).call});
} catch (...) {
  fail_on_exception();
}

// A destructor cannot pass it on, and so it is printed too.
Failure Communicator::unreported_mismatch() const noexcept try {
  if (failure().status != TUTTI_ERR_MISMATCH || failure_reported) return {};
  context_->log.warn(failure().cause);
  return failure();
} catch (const std::bad_alloc&) {
  return {TUTTI_ERR_MISMATCH, "ranks differ"};
}

// If nothing else is running they concern no other rank, whose last calls must not fail for them.
void Communicator::cancel_idle_receives() noexcept {
  if (failed() || !collectives.empty()) return;
  for (Task& task : messages)
    if (!Request::of(task).dormant()) return;
  while (Task* receive = messages.first()) Request::of(*receive).cancel("its communicator was destroyed");
  context_->requests.run_callbacks();
}

Failure Communicator::destroy() noexcept {
  Context& context = *context_;
  std::shared_ptr<Communicator> last;  // outlives the lock
  std::unique_lock guard(context.lock);
  cancel_idle_receives();
  if (!idle()) context.abort(*this, "destroyed the communicator while calls were running");
  if (!failed() && matching_->parts.used()) confirm_parts();
  // The others must have heard of a failure before the group is forgotten.
  if (context.groups.any_failing()) context.handle_events();
  context.driver.until([&] { return idle() && !context.requests.calling_back(); }, nullptr);
  Failure unreported = unreported_mismatch();
  const bool had_failed = failed();
  for (ScheduleCache::Pin& pin : recent_) pin.reset();
  context.inbox.close(*std::exchange(matching_, nullptr));
  context.groups.remove(*this);
  last = std::move(self_);
  const bool was_last = context.groups.all().empty();
  guard.unlock();
  if (!was_last) return unreported;
  Failure undelivered = context.close(had_failed ? std::nullopt : std::optional(timeout));
  return unreported.status != TUTTI_OK ? std::move(unreported) : std::move(undelivered);
}

Lease Communicator::lease(const plan::Call& call, const plan::Segments& in, const plan::Segments& out) {
  Context& context = *context_;
  const bool message = call.kind == plan::Collective::message;
  ScheduleCache::Pin entry = context.schedules.find(members_digest_, call, in, out);
  if (!entry) {
    if (!cluster_) cluster_ = context.job.cluster(members);
    const Placement placement{
        *cluster_,
        members,
        rank(),
        context.settings.preferences,
        [&](int member) -> const LinkTraits& { return context.routes.traits(member); },
        context.job.cache_share,
        EagerBudget::limit(context.peers.ranks(), message ? Traffic::messages : Traffic::collectives),
        context.job.sharing.crowded,
        context.settings.attach};
    entry = context.schedules.add(members_digest_, Schedule(call, in, out, placement));
  }
  Lease execution(ScheduleCache::take(*entry));
  if (!call.varied && !call.opaque() && !message) recent_[static_cast<size_t>(call.kind)] = std::move(entry);
  return execution;
}

}  // namespace tutti::core
