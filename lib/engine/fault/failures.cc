#include "lib/engine/fault/failures.h"

namespace tutti::core {
namespace {

constexpr size_t kMostUnclaimed = 1024;

Failure failure_of(const message::Revoke& revoke) {
  return {revoke.status, revoke.cause, revoke.culprit, revoke.number, revoke.call};
}

template <class Visit>
void each_peer_call(const MemberGroup& group, Visit visit) {
  each_request(group, [&](Request& request) {
    if (Session* session = request.session())
      for (PeerCallState& peer_call : session->peer_calls()) visit(*session, peer_call);
  });
}

}  // namespace

void Failures::blame_death(MemberGroup& group, const Peer& peer) {
  if (!group.failed() && group.rank_of(peer.rank) >= 0)
    group.mark_failed({TUTTI_ERR_PEER, group.describe(peer.rank) + " " + peer.fate, peer.rank});
}

void Failures::catch_up(MemberGroup& group) {
  for (const message::Revoke& revoke : unclaimed_)
    if (revoke.communicator == group.id) group.mark_failed(failure_of(revoke));
  for (const Peer* peer : dead_) blame_death(group, *peer);
}

void Failures::on(const message::Death& death) {
  Peer& peer = peers_[death.rank];
  if (peer.state == Peer::State::dead) return;
  peer.state = Peer::State::dead;
  peer.exited = death.certain;
  peer.fate = death.how;
  dead_.push_back(&peer);
  for (const auto& entry : groups_.all()) blame_death(*entry.second, peer);
  for (const MemberGroup& group : groups_.busy)
    if (group.failed()) each_request(group, [](Request& request) { request.stop(); });
  // A process that is only out of reach could come back and write through its mappings.
  Mappings* const mappings = peer.link ? peer.link->mappings() : nullptr;
  if (!peer.exited && mappings)
    for (const MemberGroup& group : groups_.busy)
      each_peer_call(group, [&](Session& session, const PeerCallState& peer_call) {
        if (&peer_call.peer == &peer && peer_call.exposed()) session.withdraw_buffers();
      });
  if (peer.exited && mappings) mappings->reclaim();
  peers_.drop_link(peer);
  stop_calls();
}

void Failures::on(const message::Revoke& revoke) {
  if (MemberGroup* group = groups_.find(revoke.communicator)) return group->mark_failed(failure_of(revoke));
  if (unclaimed_.size() == kMostUnclaimed) unclaimed_.pop_front();
  unclaimed_.push_back(revoke);
}

void Failures::on(int peer, const message::Fence& fence) { owed_.push_back({fence.communicator, &peers_[peer]}); }

void Failures::on(int peer, const message::Fenced& fenced) {
  for (Drain& drain : drains_)
    if (drain.group == fenced.communicator) drain.unfenced.erase(peer);
}

void Failures::stop_calls() {
  if (groups_.any_failing()) groups_.take_failing([this](MemberGroup& group) { stop_calls(group); });
}

// It needs no memory unless a peer has access to a buffer.
void Failures::stop_calls(MemberGroup& group) {
  each_request(group, [](Request& request) { request.stop(); });
  inbox_.find(group.id)->discard();
  if (group.failure().late() == group.self() && group.idle()) mesh_.agreement()->confess(group.id);
  Drain drain{group.id, awake_time()};
  each_peer_call(group, [&](Session& /*session*/, const PeerCallState& peer_call) {
    if (peer_call.exposed() && drain.unfenced.insert(peer_call.peer.rank).second)
      mesh_.send(peer_call.peer.rank, message::Fence{group.id});
  });
  if (!drained(drain)) drains_.push_back(std::move(drain));
  log_.debug("a communicator failed: ", group.failure().cause);
}

bool Failures::drained(Drain& drain) {
  const MemberGroup* group = groups_.find(drain.group);
  if (!group) return true;
  bool unlocked = false;
  each_request(*group, [&](Request& request) { unlocked |= !request.stop(); });
  if (unlocked) return false;
  std::set<int> holdouts;
  each_peer_call(*group, [&](Session& /*session*/, const PeerCallState& peer_call) {
    const Peer& peer = peer_call.peer;
    // Without a card, a link is done with the caller's memory whenever it returns.
    const bool reads_buffers = peer.traits.access == RemoteAccess::put && peer_call.delivery.in_flight(peer);
    if (peer.state == Peer::State::present && (reads_buffers || drain.unfenced.contains(peer.rank)))
      holdouts.insert(peer.rank);
  });
  // A peer that neither confirms nor is judged holds no call for ever: this rank leaves, and may then drop its links.
  if (!holdouts.empty() && awake_time() - drain.began > groups_.roster().longest_silence())
    mesh_.membership()->resign("could not end a failed call in any other way, and left the job");
  for (const int rank : holdouts)
    mesh_.membership()->expel_if_stopped(
        rank, rank == group->failure().late() ? Membership::kTimeToAnswerIfLate : Membership::kTimeToAnswer,
        "stopped responding, and was expelled from the job");
  if (!holdouts.empty()) return false;
  each_request(*group, [](Request& request) { request.end_failed(); });
  return true;
}

bool Failures::paid(OwedFence& fence) {
  const Peer& peer = *fence.peer;
  if (peer.state != Peer::State::present) return true;
  // The news that failed the asker's group is on its way here too.
  const MemberGroup* group = groups_.find(fence.group);
  if (group && (!group->failed() || groups_.any_failing())) return false;
  const bool writes = peer.listening() && peer.traits.access == RemoteAccess::put;
  if (writes && !fence.mark) fence.mark = peer.link->issued();
  if (writes && peer.link->settled() < *fence.mark) return false;
  mesh_.send(peer.rank, message::Fenced{fence.group});
  return true;
}

void Failures::suspect(Peer& peer) {
  if (suspects_.emplace(&peer, peer.fault_judged).second && !peer.fault_judged) mesh_.send(peer.rank, message::Probe{});
}

void Failures::on(int peer, const message::Alive& /*alive*/) {
  if (const auto found = suspects_.find(&peers_[peer]); found != suspects_.end()) found->second = true;
}

// A link fails when its peer dies or its host falls silent, so it is blamed only once the peer has answered, or has had
// the time to be found dead. True when that is settled.
bool Failures::judge(Peer& peer, bool alive) {
  if (peer.state != Peer::State::present) return true;
  const Duration grace = alive ? kGrace : groups_.roster().longest_silence();
  if (peer.fault_status != TUTTI_ERR_RESOURCE && awake_time() - peer.troubled_since < grace) return false;
  peer.fault_judged = true;
  for (const auto& [id, group] : groups_.all())
    if (!group->failed() && group->rank_of(peer.rank) >= 0)
      group->fail({peer.fault_status, text("the ", peer.traits.name, " link from ", group->describe_self(), " to ",
                                           group->describe(peer.rank), " failed: ", peer.fault)});
  return true;
}

void Failures::progress() {
  stop_calls();
  for (; !peers_.faulty.empty(); peers_.faulty.pop_back()) suspect(*peers_.faulty.back());
  std::erase_if(suspects_, [&](const auto& suspect) { return judge(*suspect.first, suspect.second); });
  stop_calls();
  if (!drains_.empty() || !owed_.empty()) peers_.sweep(inbox_);
  owed_.remove_if([&](OwedFence& fence) { return paid(fence); });
  for (auto drain = drains_.begin(); drain != drains_.end();)
    drain = drained(*drain) ? drains_.erase(drain) : std::next(drain);
}

}  // namespace tutti::core
