#include "lib/engine/runtime/context.h"

namespace tutti::core {

Context::Context(Settings settings, Job job, Hooks hooks, std::unique_ptr<Trace> trace)
    : settings(std::move(settings)),
      job(std::move(job)),
      hooks(std::move(hooks)),
      log{this->settings.log, this->job.roster.rank},
      trace(std::move(trace)),
      mesh(this->job.roster, std::move(this->job.listeners), log),
      groups(this->job.roster, [this](const MemberGroup& group) { announce(group); }),
      routes(this->job, !this->settings.transport, mesh, peers, counters),
      peers(this->job.roster.size(), routes, counters),
      inbox(groups, memory, counters),
      schedules(network, this->trace.get()),
      requests(lock, groups),
      driver(lock, requests, network, *this, this->hooks, {this->job.sharing.crowded, this->job.sharing.rationed}),
      connections(mesh, this->job.roster, routes, network, this->job.chunks.remote, log),
      failures(mesh, groups, network, log),
      stalls(mesh, groups, network, failures, monitor, this->settings.stall_warning),
      shrink(mesh, peers, this->settings.stall_warning, log) {}

void Context::join(Duration timeout) {
  routes.listen();
  mesh.join({hooks, timeout, settings.stall_warning, log}, [this] { return service(); });
  monitor.start(settings.timeout);
  const std::lock_guard guard(lock);
  if (settings.progress_thread) driver.start_thread();
}

Failure Context::close(std::optional<Duration> timeout) noexcept {
  driver.stop_thread();
  Failure undelivered;
  {
    const std::lock_guard guard(lock);
    try {
      undelivered = deliver_what_is_owed(timeout);
      if (undelivered.status != TUTTI_OK) log.warn(undelivered.cause);
    } catch (const std::exception&) {  // a peer that lacks something will be told that this rank has left
    }
    inbox.clear();
    closed_ = true;
  }
  monitor.stop();
  mesh.leave();
  const std::lock_guard guard(lock);
  connections.close();
  peers.close();
  schedules.close();
  const Unlocked unlocked(lock);  // these wait for threads
  routes.close();
  job.transports.segment.reset();
  trace.reset();
  return undelivered;
}

// What a failed link has not delivered goes by the control plane, before this rank leaves that.
Failure Context::deliver_what_is_owed(std::optional<Duration> timeout) {
  constexpr Duration kAfterFailure = 5s;
  const auto lost = [&](tutti_status status, const Peer& peer, const std::string& why) {
    const std::string cause = text("the last data for ", job.roster.describe(peer.rank), " was not delivered: ", why);
    return timeout ? Failure{status, cause, peer.rank} : Failure{};
  };
  std::vector<Peer*> owed;
  uint64_t activity = 0;
  for (Time began = awake_time(), since = began, nudged = began;;) {
    handle_events();
    inbox.clear();
    const Time now = awake_time();
    // A process that ends without tutti_destroy leaves a few control messages unread.
    for (const Peer* peer : owed) {
      if (peer->state == Peer::State::dead && now - began > Failures::kGrace)
        return lost(TUTTI_ERR_PEER, *peer, "it " + peer->fate);
      if (peer->fault_judged) return lost(peer->fault_status, *peer, peer->fault);
    }
    std::erase_if(owed, [](const Peer* peer) { return peer->state != Peer::State::present || peer->fault.empty(); });
    for (Peer* peer : peers.finish()) owed.push_back(peer);
    connections.add_handovers(owed);
    if (owed.empty()) return {};

    const uint64_t before = std::exchange(activity, 0);
    for (const Peer* peer : owed) activity += peer->activity();
    if (activity != before) since = now;
    // After a failure the peer's program may make no further call. Any news has its control thread read its links.
    if (!timeout && now - nudged > 20ms) {
      nudged = now;
      for (const Peer* peer : owed) mesh.send(peer->rank, message::Alive{});
    }
    if (now - since > timeout.value_or(kAfterFailure))
      return lost(TUTTI_ERR_TIMEOUT, *owed[0], text("it took none for ", duration_text(now - since)));
    const Unlocked unlocked(lock);
    if (const char* reason = now - began > Failures::kGrace ? hooks.interruption() : nullptr)
      return lost(TUTTI_ERR_ABORTED, *owed[0], text("this rank ", reason));
    wait_for({}, now - began < 100ms ? 200us : 1ms);
  }
}

void Context::announce(const MemberGroup& group) {
  requests.sleepers.wake();
  const Failure& failure = group.failure();
  mesh.membership()->flood(message::Revoke{group.id, failure.status, failure.culprit,
                                           failure.cause.substr(0, message::kLongestText), failure.number,
                                           failure.call});
}

void Context::abort(MemberGroup& group, const char* how) noexcept {
  group.aborted = true;
  try {
    if (!group.failed()) group.fail({TUTTI_ERR_ABORTED, group.describe_self() + " " + how, group.self()});
  } catch (const std::bad_alloc&) {
    group.fail({TUTTI_ERR_ABORTED, "aborted"});
  }
  handle_events();
  requests.sleepers.wake();
}

void Context::handle(ControlEvent& event) {
  if (auto* socket = std::get_if<LinkSocket>(&event.what))
    return leaving ? void() : connections.adopt(event.peer, std::move(*socket));
  if (const auto* error = std::get_if<Error>(&event.what)) {
    for (const auto& [id, group] : groups.all())
      group->fail({error->status(), group->describe_self() + ": " + error->what()});
    return;
  }
  if (std::holds_alternative<message::Goodbye>(std::get<message::Any>(event.what))) {
    Peer& peer = peers[event.peer];
    if (peer.state == Peer::State::present) peer.state = Peer::State::departed;
    peer.troubled_since = awake_time();
    peer.for_delivery.wake_first();
    return connections.forget(event.peer);
  }
  if (const auto* death = std::get_if<message::Death>(&std::get<message::Any>(event.what)))
    connections.forget(death->rank);
  std::visit(
      [&](const auto& message) {
        if constexpr (requires { failures.on(message); })
          failures.on(message);
        else if constexpr (requires { failures.on(0, message); })
          failures.on(event.peer, message);
        else if constexpr (requires { stalls.on(0, message); })
          stalls.on(event.peer, message);
        else if constexpr (requires { shrink.on(message); })
          shrink.on(message);
        else if constexpr (requires { connections.on(0, message); })
          connections.on(event.peer, message);
      },
      std::get<message::Any>(event.what));
}

void Context::take_news() {
  requests.sleepers.wake();
  auto events = mesh.take_events();
  // Calls first get what has already arrived: one that can end is not failed, and no rank is wrongly called late.
  for (int turn = 0; turn < 64 && driver.poll(); ++turn) continue;
  for (ControlEvent& event : events) handle(event);
}

// A rank that has finished its call may be the only one to learn, from its card, that what it sent was lost.
void Context::tick() {
  tick_due_ = false;
  if (!peers.swept && routes.networked()) driver.poll();
  peers.swept = false;
  // Behind a full queue, data may be all that gets through.
  const Time before = std::exchange(links_sampled_, awake_time());
  for (const int rank : peers.take_active()) mesh.membership()->heard(rank, before);
  connections.progress();
}

// News that is lost could leave any call waiting, so that fails them all.
void Context::handle_events() noexcept {
  if (closed_) return;
  requests.supervising = true;
  try {
    if (mesh.has_events()) take_news();
    if (tick_due_.load(std::memory_order_relaxed)) tick();
    if (connections.pending()) connections.progress();
  } catch (...) {
    groups.break_down();
  }
  try {
    if (failures.pending()) failures.progress();
  } catch (...) {  // it is tried again
  }
  requests.supervising = false;
  if (!requests.ready.empty()) requests.sleepers.wake();
  const bool more = connections.pending() || failures.pending();
  wants_service_.store(more, std::memory_order_relaxed);
  if (more) mesh.request_service();
}

// On the control thread. A thread that holds the lock sees the news for itself.
bool Context::service() {
  if (const Time now = Clock::now();
      now - ticked_ >= kTick / 10 && (now - ticked_ >= kTick || mesh.membership()->alerted())) {
    ticked_ = now;
    tick_due_ = true;
  }
  const std::unique_lock guard(lock, std::try_to_lock);
  if (!guard) return wants_service_;
  handle_events();
  requests.run_callbacks();
  return !closed_ && wants_service_;
}

}  // namespace tutti::core
