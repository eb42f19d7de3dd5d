#include "lib/engine/runtime/inspector.h"

#include "lib/engine/runtime/communicator.h"
#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

constexpr Duration kTimeToPassLock = 500ms;
constexpr Duration kShortestPause = 500ms;  // between calls, for a rank to count as computing

int64_t milliseconds_since(Time then) { return std::max<int64_t>(0, (awake_time() - then) / 1ms); }

// Of the calls that a thread waits for, or else of those that are tested or driven, the one that has stalled longest.
Request* foremost_request(const Groups& groups) {
  const Time now = awake_time();
  const auto urgency = [&](const Request& request) {
    return std::pair(request.waiters > 0, request.stall ? now - request.stall->since : Duration());
  };
  Request* foremost = nullptr;
  for (const MemberGroup& group : groups.busy) {
    each_request(group, [&](Request& request) {
      const bool watched = request.waiters || (request.stall && now - request.stall->watched < kShortestPause);
      if (watched && (!foremost || urgency(request) > urgency(*foremost))) foremost = &request;
    });
  }
  return foremost;
}

std::string network_of(const Context& context, int peer) {
  const std::string transport = context.routes.name(peer);
  if (context.job.network->scope != TransportRow::Scope::ip)
    return transport + ", " + context.connections.path(peer).ends;
  if (!context.job.transports.tcp.rails.name.empty()) return transport + " on " + context.job.transports.tcp.rails.name;
  const auto interfaces = list_interfaces(context.job.roster.members[context.job.roster.rank].address);
  return interfaces.empty() || !interfaces[0].name[0] ? transport : transport + " on " + interfaces[0].name.data();
}

}  // namespace

void Inspector::set_host(tutti_activity_function describe, void* context) {
  const std::lock_guard lock(mutex_);
  describe_host_ = describe;
  host_context_ = context;
  has_host_ = describe != nullptr;
}

tutti_activity Inspector::sample_host() {
  tutti_activity activity{};
  if (const std::lock_guard lock(mutex_); describe_host_) describe_host_(&activity, host_context_);
  host_calls_.update(activity.calls);
  host_polls_.update(activity.polls);
  return activity;
}

void Inspector::sample_engine() {
  uint64_t calls = 0;
  for (const auto& entry : context_.groups.all()) calls += static_cast<const Communicator*>(entry.second)->calls;
  calls_.update(calls);
  if (context_.driver.has_waiters()) calls_.changed = awake_time();
}

std::optional<Time> Inspector::sample() {
  if (const std::unique_lock guard(context_.lock, std::try_to_lock); guard) sample_engine();
  const tutti_activity activity = sample_host();
  const Time now = awake_time(), before = std::exchange(sampled_, now);
  if (!activity.call) return {};
  host_waited_ += now - before;
  // A thread that listens for any message, beside others that work, is no stall.
  return activity.count == 0 && activity.other_threads ? std::nullopt : std::optional(host_calls_.changed);
}

void Inspector::describe_engine_wait(RankRecord& record) const {
  Request* const request = foremost_request(context_.groups);
  if (!request) {
    if (context_.driver.has_waiters() || context_.groups.all().empty())
      record.state = RankState::waiting, record.call = "shrink or destroy";
    if (const auto& wait = context_.shrink.wait()) {
      record.call = "shrink";
      record.collective = wait->group;
      record.blocked = true;
      record.milliseconds = milliseconds_since(wait->since);
      if (const int peer = context_.shrink.awaited(); peer >= 0)
        record.awaited.push_back({peer, 0, Awaited::collective});
    }
    return;
  }
  const MemberGroup& group = request->group;
  const CallName call = request->name();
  const bool collective = call.role == CallName::Role::collective;
  record.state = RankState::waiting;
  record.call = request->what();
  record.communicator = !group.name.empty() || group.whole_job ? group.name : text("a communicator of ", group.size());
  record.collective = collective ? group.id + call.number : 0;
  record.blocked = request->waiters > 0;
  if (request->stall && request->stall->moves == request->moves()) {
    record.milliseconds = milliseconds_since(request->stall->last_progress());
    if (request->stall->answered) record.blamed = request->stall->culprit, record.reason = request->stall->what;
  }
  if (request->awaited_gpu) {
    record.state = RankState::waiting_for_gpu;
    record.blamed = group.self();
    record.reason = held_up_by(*request->awaited_gpu);
  } else if (const Peer* peer = request->awaited()) {
    const Awaited::Role role = collective                          ? Awaited::collective
                               : call.role == CallName::Role::send ? Awaited::send
                                                                   : Awaited::receive;
    record.awaited.push_back({peer->rank, static_cast<int32_t>(call.number), role});
  }
}

void Inspector::describe_traffic(RankRecord& record) const {
  record.network_bytes = context_.counters.tcp_bytes_written + context_.counters.verbs_bytes_posted;
  record.links_healed = context_.counters.links_healed;
  for (int peer = 0; peer < context_.job.roster.size() && record.network.empty(); ++peer)
    if (!context_.routes.nearby(peer) && !context_.connections.path(peer).ends.empty())
      record.network = network_of(context_, peer);
  record.waited_microseconds = host_waited_ / 1us;
  std::map<int, Duration> waited;
  for (const auto& entry : context_.groups.all())
    for (const auto& [peer, time] : entry.second->waited) waited[peer] += time;
  for (const auto& [peer, time] : waited) {
    record.waited_for.push_back({peer, time / 1us});
    record.waited_microseconds += time / 1us;
  }
  std::ranges::sort(record.waited_for, std::greater{}, &WaitTime::microseconds);
  record.waited_for.resize(std::min(waited.size(), RankRecord::kMostWaitTimes));
}

// A host library's wait that it cannot describe may be for a request of Tutti's.
void Inspector::describe_host_wait(RankRecord& record, const tutti_activity& activity) const {
  if (record.blocked) return;
  record.blocked = true;
  if (!record.call.empty() && activity.count == 0) return;
  record.state = RankState::waiting;
  record.milliseconds = milliseconds_since(host_calls_.changed);
  record.call = activity.call;
  record.communicator = activity.communicator ? activity.communicator : "";
  record.collective = 0;
  record.blamed = -1;
  record.other_threads = activity.other_threads != 0;
  record.awaited.clear();
  const auto exists = [&](int rank) { return rank >= 0 && rank < context_.job.roster.size(); };
  const std::span messages(activity.awaited, activity.count);
  if (messages.size() > RankRecord::kMostAwaited || !std::ranges::all_of(messages, exists, &tutti_awaited::peer))
    return;
  for (const tutti_awaited& message : messages)
    record.awaited.push_back({message.peer, message.tag, message.sends ? Awaited::send : Awaited::receive});
}

RankRecord Inspector::inspect() {
  RankRecord record{.state = RankState::busy, .age_milliseconds = milliseconds_since(born_)};
  {
    const std::unique_lock guard(context_.lock, kTimeToPassLock);
    if (!guard) return record;
    sample_engine();
    describe_engine_wait(record);
    describe_traffic(record);
  }
  const tutti_activity activity = sample_host();
  if (activity.call)
    describe_host_wait(record, activity);
  else if (activity.other_threads)
    record.blocked = false;  // as a rank, since one of those may yet make the call that others wait for
  if (!record.call.empty()) return record;
  const Time now = awake_time(), last_call = std::max(calls_.changed, host_calls_.changed);
  record.state = now - last_call < kShortestPause             ? RankState::running
                 : now - host_polls_.changed < kShortestPause ? RankState::polling
                                                              : RankState::computing;
  if (record.state != RankState::running)
    record.milliseconds =
        milliseconds_since(record.state == RankState::polling ? last_call : std::max(last_call, host_polls_.changed));
  return record;
}

}  // namespace tutti::core
