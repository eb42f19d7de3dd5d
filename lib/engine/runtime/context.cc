#include "lib/engine/runtime/context.h"

namespace tutti::core {

Context::Context(Settings settings, Job job, Hooks hooks, std::unique_ptr<Trace> trace)
    : settings(std::move(settings)),
      job(std::move(job)),
      hooks(std::move(hooks)),
      log{this->settings.log, this->job.roster.rank},
      trace(std::move(trace)),
      mesh(this->job.roster, std::move(this->job.listeners)),
      groups(this->job.roster, [this](const Group& group) { announce(group); }),
      routes(this->job, this->settings, mesh, peers, counters, log),
      peers(this->job.roster.size(), routes, counters),
      inbox(groups, memory, counters),
      schedules(network, this->trace.get()),
      requests(lock, groups),
      driver(lock, requests, network, *this, this->hooks, {this->job.sharing.crowded, this->job.sharing.rationed}),
      linker(mesh, this->job.roster, routes, network, this->job.chunks.remote, log),
      failures(mesh, groups, network, log),
      inquiry(mesh, groups, network, failures, this->settings.stall_warning, log),
      shrink(mesh, peers, failures, this->settings.stall_warning, log) {}

void Context::join(Duration timeout) {
  routes.listen();
  mesh.join({hooks, timeout, settings.stall_warning, log}, [this] { return service(); });
  const std::lock_guard guard(lock);
  if (settings.progress_thread) driver.start_thread();
}

void Context::close() noexcept {
  constexpr Duration kTimeToClose = 5s;
  driver.stop_thread();
  {
    const std::lock_guard guard(lock);
    attend();
    inbox.clear();
    peers.flush(Clock::now() + kTimeToClose);
    finish_handovers();
    inbox.clear();
    closed_ = true;
  }
  mesh.leave();
  const std::lock_guard guard(lock);
  linker.close();
  peers.close();
  routes.close();
  job.segment.reset();
  schedules.close();
  trace.reset();
}

// What a failed link has not delivered goes by the control plane, before this rank leaves that.
void Context::finish_handovers() {
  constexpr Duration kTimeToHandOver = 3s;
  for (const Time deadline = Clock::now() + kTimeToHandOver; linker.handing_over() && Clock::now() < deadline;
       attend()) {
    const Unlocked unlocked(lock);
    wait_for({}, 200us);
  }
}

void Context::announce(const Group& group) {
  requests.sleepers.wake();
  const Failure& failure = group.failure();
  mesh.flood(
      message::Revoke{group.id, failure.status, failure.culprit, failure.cause.substr(0, message::kLongestText)});
}

void Context::abort(Group& group, const char* how) noexcept {
  group.aborted = true;
  try {
    if (!group.failed()) group.fail({TUTTI_ERR_ABORTED, group.describe_self() + " " + how});
  } catch (const std::bad_alloc&) {
    group.fail({TUTTI_ERR_ABORTED, "aborted"});
  }
  attend();
  requests.sleepers.wake();
}

void Context::handle(Mesh::Event& event) {
  if (auto* socket = std::get_if<Mesh::LinkSocket>(&event.what))
    return leaving ? void() : linker.adopt(event.peer, std::move(*socket));
  if (const auto* error = std::get_if<Error>(&event.what)) {
    for (const auto& [id, group] : groups.all())
      group->fail({error->status(), group->describe_self() + ": " + error->what()});
    return;
  }
  if (std::holds_alternative<Mesh::Departure>(event.what)) {
    Peer& peer = peers[event.peer];
    if (peer.state == Peer::State::present) peer.state = Peer::State::departed;
    peer.troubled_since = Clock::now();
    peer.for_delivery.wake_first();
    return linker.forget(event.peer);
  }
  if (const auto* death = std::get_if<message::Death>(&std::get<message::Any>(event.what))) linker.forget(death->rank);
  std::visit(
      [&](const auto& message) {
        if constexpr (requires { failures.on(message); })
          failures.on(message);
        else if constexpr (requires { failures.on(0, message); })
          failures.on(event.peer, message);
        else if constexpr (requires { inquiry.on(0, message); })
          inquiry.on(event.peer, message);
        else if constexpr (requires { shrink.on(0, message); })
          shrink.on(event.peer, message);
        else if constexpr (requires { linker.on(0, message); })
          linker.on(event.peer, message);
      },
      std::get<message::Any>(event.what));
}

void Context::take_news() {
  requests.sleepers.wake();
  auto events = mesh.take_events();
  // Calls first get what has already arrived: one that can end is not failed, and no rank is wrongly called late.
  for (int turn = 0; turn < 64 && driver.poll(); ++turn) continue;
  for (Mesh::Event& event : events) handle(event);
}

// A rank that has finished its call may be the only one to learn, from its card, that what it sent was lost.
void Context::tick() {
  tick_due_ = false;
  if (!peers.swept && routes.networked()) driver.poll();
  peers.swept = false;
  linker.tend();
}

// News that is lost could leave any call waiting, so that fails them all.
void Context::attend() noexcept {
  if (closed_) return;
  try {
    if (mesh.has_events()) take_news();
    if (tick_due_.load(std::memory_order_relaxed)) tick();
    if (linker.pending()) linker.tend();
  } catch (...) {
    groups.break_down();
  }
  try {
    if (failures.pending()) failures.tend();
  } catch (...) {  // it is tried again
  }
  if (!requests.ready.empty()) requests.sleepers.wake();
  const bool more = linker.pending() || failures.pending();
  wants_service_.store(more, std::memory_order_relaxed);
  if (more) mesh.request_service();
}

// On the control thread. A thread that holds the lock sees the news for itself.
bool Context::service() {
  if (const Time now = Clock::now(); now >= next_tick_) {
    next_tick_ = now + Mesh::kTick;
    tick_due_ = true;
  }
  const std::unique_lock guard(lock, std::try_to_lock);
  if (!guard) return wants_service_;
  attend();
  requests.run_callbacks();
  return !closed_ && wants_service_;
}

}  // namespace tutti::core
