#include "lib/control/mesh.h"

#include <algorithm>

#include "lib/base/thread.h"

namespace tutti::core {
namespace {

constexpr Duration kTimeToTell = 2s;  // neighbours that are slow to join, of a death
constexpr Duration kTimeToTellOwn = 300ms;
constexpr Duration kLongestRest = kLongestNap * 5 / 8;

Duration time_suspended() { return Clock::now() - awake_time(); }

}  // namespace

Mesh::Mesh(const Roster& roster, Listeners listeners, Log log)
    : roster_(roster),
      log_(log),
      membership_(roster, *this),
      agreement_(roster, membership_, *this),
      connections_(roster, std::move(listeners), membership_,
                   [this](ControlEvent event) { deliver(std::move(event)); }),
      suspended_(time_suspended()) {}

void Mesh::leave() noexcept {
  if (stopping_.exchange(true)) return;
  wakeup_.ring();
  if (thread_.joinable()) thread_.join();
  connections()->close();
}

void Mesh::request_service() {
  if (!ticking_.exchange(true)) wakeup_.ring();
}

// Why this rank cannot go on waiting for a neighbour, if it cannot. The others are told.
std::optional<Error> Mesh::obstacle(InitDeadline& deadline, int missing) {
  try {
    for (const ControlEvent& event : events_)
      if (const auto* error = std::get_if<Error>(&event.what)) throw Error(*error);
    if (deadline.warning_due()) deadline.warn(roster_.describe(missing));
    if (deadline.spent() && membership_.deaths().empty()) {
      const std::string how = text("did not respond within ", duration_text(deadline.timeout), " during init");
      membership_.flood({missing, false, how});
      return Error(TUTTI_ERR_TIMEOUT, text(roster_.describe(missing), " ", how));
    }
  } catch (const Error& own) {
    membership_.flood({roster_.rank, true, text("could not start: ", own.what())});
    return own;
  }
  return {};
}

void Mesh::join(InitDeadline deadline, std::function<bool()> service) {
  if (roster_.size() == 1) return;
  connections_.meet_neighbours();
  const std::vector<message::Death>& deaths = membership_.deaths();
  std::vector<pollfd> interests;
  std::optional<Error> failure;
  // After a death this rank still meets its neighbours, so that they hear of the right one, and so that the survivors
  // can shrink.
  for (Time leave = Time::max();; wakeup_.clear()) {
    const Duration rest = turn(interests);
    const auto missing = connections_.missing_neighbour();
    if (!failure && missing && (failure = obstacle(deadline, *missing))) leave = now() + kTimeToTellOwn;
    if (!deaths.empty()) leave = std::min(leave, now() + kTimeToTell);
    if (!missing || now() > leave) break;
    wait_for(interests, std::min(rest, deadline.hooks.nap()));
  }
  if (failure) throw Error(*failure);
  if (connections_.missing_neighbour()) fail(TUTTI_ERR_PEER, roster_.describe(deaths[0].rank), " ", deaths[0].how);
  connections_.joined();
  service_ = std::move(service);
  thread_ = quiet_thread("tutti-control", [this] { run(); });
}

void Mesh::run() {
  std::vector<pollfd> interests;
  while (!stopping_) {
    Duration rest = 1ms;
    try {
      wakeup_.clear();
      if (stopping_) return;
      std::unique_lock lock(mutex_);
      rest = turn(interests);
      lock.unlock();
      const bool more = service_() || has_events();
      if (ticking_.exchange(more) || more) rest = std::min<Duration>(rest, 1ms);
    } catch (const std::exception&) {
      const std::lock_guard lock(mutex_);
      loss_ = std::current_exception();
      has_events_.store(true, std::memory_order_relaxed);
    }
    wait_for(interests, rest);
  }
}

// Gives what to wait for, and how long at most.
Duration Mesh::turn(std::vector<pollfd>& interests) {
  const Duration suspended = time_suspended();
  membership_.suspended(suspended - std::exchange(suspended_, suspended));
  connections_.advance();
  const Time next = std::min(membership_.advance(), agreement_.advance());
  interests.assign(1, {wakeup_.descriptor(), POLLIN});
  return std::min({kLongestRest, next - now(), connections_.add_interests(interests)});
}

void Mesh::deliver(ControlEvent event) {
  const auto* message = std::get_if<message::Any>(&event.what);
  if (message && (membership_.receive(event.peer, *message) || agreement_.receive(event.peer, *message))) return;
  if (const auto* dial_me = std::get_if<message::DialMe>(message))
    return connections_.dial_link(event.peer, dial_me->over_tcp);
  if (const auto* note = std::get_if<message::Note>(message); note && receive_note_)
    return receive_note_(event.peer, *note);
  post(std::move(event));
}

void Mesh::post(ControlEvent event) {
  events_.push_back(std::move(event));
  has_events_.store(true, std::memory_order_relaxed);
}

std::deque<ControlEvent> Mesh::take_events() {
  std::deque<ControlEvent> taken;
  const std::lock_guard lock(mutex_);
  if (loss_) std::rethrow_exception(std::exchange(loss_, nullptr));
  has_events_.store(false, std::memory_order_relaxed);
  taken.swap(events_);
  return taken;
}

void Mesh::request_link(int peer, bool over_tcp) {
  peer > roster_.rank ? send(peer, message::DialMe{over_tcp}) : connections()->dial_link(peer, over_tcp);
}

}  // namespace tutti::core
