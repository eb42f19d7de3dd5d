#include "lib/engine/fault/stall_detector.h"

namespace tutti::core {
namespace {

using Role = CallName::Role;

constexpr Duration kPeriod = 500ms;
constexpr const char* kSilent = "is not responding: it is stopped, or its host is overloaded";
constexpr const char* kHostSilent = "cannot be reached: its host does not answer";
constexpr uint64_t kLeastActivity = 512;  // bytes in a period: more than the inquiry itself puts on a link

const Stall* fresh_blame(Request& request) {
  const Stall* stall = request.stall ? &*request.stall : nullptr;
  const bool fresh = stall && stall->moves == request.moves() && awake_time() - stall->watched < kPeriod;
  return fresh && stall->culprit >= 0 ? stall : nullptr;
}

// This rank's end of the call that the peer asks about, or null.
Request* counterpart(const MemberGroup& group, int peer, const message::StallQuery& query) {
  const auto role = static_cast<Role>(query.role);
  for (Task& task : role == Role::collective ? group.collectives : group.messages) {
    const CallName mine = Request::of(task).name();
    const bool fits = role == Role::collective
                          ? mine.number == query.number
                          : mine.role != role && (mine.peer == peer || mine.peer == kAny) &&
                                (mine.number == query.number || static_cast<int>(mine.number) == kAny ||
                                 static_cast<int>(query.number) == kAny);
    if (fits) return &Request::of(task);
  }
  return nullptr;
}

}  // namespace

std::string held_up_by(const Gpu& gpu) { return "is waiting for earlier work or a copy on " + gpu.name; }

void StallDetector::watch(Request& request) {
  const Time now = awake_time();
  MemberGroup& group = request.group;
  if (!request.stall || request.stall->moves != request.moves()) {
    const Time began = request.stall ? request.stall->began : now;
    request.stall.emplace(request.moves(), began, now);
    // A rank that makes short calls without end may never come to the one that others wait in.
    if (now - began > kPeriod) moved_ = now;
  }
  Stall& stall = *request.stall;
  stall.watched = now;
  if (group.failed()) return;
  const Duration stalled = now - stall.since;
  const Duration period = std::min({kPeriod, request.deadline() / 3, stall_warning_ / 3});

  if (request.awaited_gpu) {
    if (stalled >= period) enforce(request, now, group.describe_self() + " " + held_up_by(*request.awaited_gpu), -1);
    return;
  }
  Peer* peer = request.awaited();
  if (!peer || peer->rank == group.self()) {
    if (stalled >= period && request.name().role != Role::collective)
      enforce(request, now, peer ? "this rank has not made the call that matches it" : "no rank has sent it", -1);
    return;
  }
  if (peer->state == Peer::State::departed && now - std::max(stall.since, peer->troubled_since) > Failures::kGrace)
    return group.fail(
        {TUTTI_ERR_PEER,
         group.describe(peer->rank) + " has destroyed its communicator or exited, without making this call",
         peer->rank});
  if (peer->fault_judged) failures_.suspect(*peer);
  if (stalled < period || !may_ask(request, now)) return;
  ask(request, *peer, now, period);
  if (stall.what == kHostSilent && unreachable(group, *peer)) return;
  // There is no verdict until an answer has had time to come.
  if (now - stall.first_asked >= period &&
      stalled >= std::min(request.deadline(), stall.warned ? kForever : stall_warning_))
    enforce(request, now, text(group.describe(stall.culprit), " ", stall.what), stall.culprit);
}

// Of the many requests that a program may be testing, a few speak for all.
bool StallDetector::may_ask(const Request& request, Time now) {
  constexpr int kMostAsking = 16;
  if (request.waiters || request.stall->among_stalled.is_linked()) return true;
  int asking = 0;
  for (Request& other : stalled_) {
    if (now - other.stall->watched > 4 * kPeriod && !other.waiters) other.stall->among_stalled.unlink();
    asking += other.stall->among_stalled.is_linked() && &other.group == &request.group;
  }
  return asking < kMostAsking;
}

// A stopped rank is asked once, so that questions do not pile up in its socket.
void StallDetector::ask(Request& request, Peer& peer, Time now, Duration period) {
  Stall& stall = *request.stall;
  stalled_.add(stall.among_stalled, request);
  // On a slow link one block may take longer than the deadline.
  if (now - stall.sampled >= period) {
    const uint64_t before = std::exchange(stall.activity, peer.activity());
    if (stall.asked_whom == peer.rank && stall.activity >= before + kLeastActivity) stall.moved = moved_ = now;
    stall.sampled = now;
    if (stall.asked_whom == peer.rank && !stall.answered && now - stall.asked >= 2 * period)
      blame(request, peer.rank, mesh_.membership()->silence(peer.rank) > 0s ? kHostSilent : kSilent);
  }
  if (stall.asked_whom == peer.rank && !(stall.answered && now - stall.asked >= period)) return;
  if (stall.asked_whom < 0) stall.first_asked = now, stall.question = ++questions_;
  if (stall.asked_whom != peer.rank) blame(request, peer.rank, kSilent);
  const CallName call = request.name();
  mesh_.send(peer.rank, message::StallQuery{request.group.id, stall.question, call.signature.shape, call.number,
                                            call.signature.call, static_cast<uint8_t>(call.role)});
  stall.asked = now;
  stall.asked_whom = peer.rank;
  stall.answered = false;
  peers_.diagnose_link(peer);
}

// A host that is silent to all has been removed by now. This one is silent to this rank alone.
bool StallDetector::unreachable(MemberGroup& group, const Peer& peer) {
  const Roster& roster = groups_.roster();
  if (roster.keepalive == kForever || mesh_.membership()->silence(peer.rank) < roster.longest_silence()) return false;
  group.fail({TUTTI_ERR_TRANSPORT, text(group.describe_self(), " cannot reach ", group.describe(peer.rank), " at ",
                                        Address(roster.members[peer.rank].address).text(),
                                        ", though other ranks can; check firewalls and TUTTI_INTERFACE")});
  return true;
}

void StallDetector::enforce(Request& request, Time now, std::string verdict, int culprit) {
  Stall& stall = *request.stall;
  const Time missed = stall.last_progress() + request.deadline();
  if (now < missed) {
    if (now - stall.last_progress() >= stall_warning_ && !std::exchange(stall.warned, true))
      monitor_.warn_of_stall(stall.last_progress());
    return;
  }
  // The chain of questions ends at a rank that waits in a host library, and a survey goes on from there.
  const std::optional<Diagnosis> found = monitor_.diagnose_stall(missed, request.deadline());
  if (!found) return;
  if (found->kind != Diagnosis::Kind::healthy) {
    verdict = found->cause;
    culprit = found->culprits.size() == 1 ? found->culprits[0] : -1;
  }
  // While the network is in trouble this rank may be the one that is cut off, and so it accuses nobody.
  request.group.fail({TUTTI_ERR_TIMEOUT, text("no progress for ", duration_text(request.deadline()), ": ", verdict),
                      mesh_.membership()->alerted() ? -1 : culprit});
}

void StallDetector::forget_old_askers() {
  std::erase_if(askers_, [now = awake_time()](const auto& asker) { return now - asker.second.first > 2 * kPeriod; });
}

void StallDetector::blame(Request& request, int culprit, std::string what, bool circular) {
  Stall& stall = *request.stall;
  if (stall.culprit == culprit && stall.what == what) return;
  stall.culprit = culprit;
  stall.what = std::move(what);
  stall.circular = circular;
  forget_old_askers();
  for (const auto& [who, asker] : askers_) answer(who.first, asker.second);
}

// Of a rank that is neither in the call nor waiting in another.
std::string StallDetector::whereabouts(const MatchContext* matching) {
  constexpr const char* kNoCall = "has not made this call, nor any other on this communicator";
  if (!matching) return kNoCall;
  const MatchContext::LastMessage& message = matching->last_message;
  if (message.made && message.next == matching->next())
    return text("has not made this call; its last call was ", message.signature.describe(),
                message.tag == kAny ? "" : text(" with tag ", message.tag));
  if (matching->next() == MatchContext::kFirstSequence) return kNoCall;
  return text("has not made this call; its last call was #", MatchContext::call_number(matching->next() - 1), ", ",
              matching->recall(matching->next() - 1)->describe());
}

// The asker may expect a part that this rank takes for empty. On the link, the answer follows all that has been sent.
void StallDetector::say_if_no_more(int rank, const message::StallQuery& query, const MatchContext& matching,
                                   Request* call) {
  const auto is_sent_to = [&](const PeerCallState& peer_call) {
    return peer_call.peer.rank == rank && !peer_call.plan.sends.empty();
  };
  if (call ? std::ranges::any_of(call->session()->peer_calls(), is_sent_to) : !matching.started(query.number)) return;
  Peer& peer = peers_[rank];
  peers_.connect(peer);
  peer.send_control({matching.id, query.shape, query.number, query.call, 0, 0, 0, MessageKind::no_more});
}

void StallDetector::answer(int peer, const message::StallQuery& query) {
  const MemberGroup* group = groups_.find(query.communicator);
  const MatchContext* matching = group ? inbox_.find(group->id) : nullptr;
  Request* call = group ? counterpart(*group, peer, query) : nullptr;
  const bool collective = matching && static_cast<Role>(query.role) == Role::collective;
  if (const Signature theirs{query.shape, query.call}; collective) {
    const Signature running = call ? call->name().signature : Signature{};
    const Signature* mine = call ? &running : matching->recall(query.number);
    if (mine && !matching->agree(*mine, peer, theirs))
      return matching->mismatch(CallId{query.number}, mine, peer, theirs);
    // Ranks whose counts differ may have chosen different algorithms.
    if (theirs.sparse() || (mine && *mine != theirs)) say_if_no_more(peer, query, *matching, call);
  }

  const Stall* stall = call ? fresh_blame(*call) : nullptr;
  Request* elsewhere = nullptr;
  // In a circle of ranks that are held up in different calls, each call blames the rank that is absent from it.
  bool circular = false;
  for (Request& other : stalled_) {
    if (&other == call || !fresh_blame(other)) continue;
    if (other.waiters) elsewhere = &other;
    circular |= other.stall->culprit == peer || other.stall->circular;
  }
  if (!stall && elsewhere && !circular) stall = &*elsewhere->stall;
  const auto other_call = [&] { return text(elsewhere->title(), ", ", elsewhere->name().signature.describe()); };

  message::StallReply reply{query.question, groups_.roster().rank, "", circular};
  if (moved_ != Time{}) reply.still_ms = std::min<int64_t>((awake_time() - moved_) / 1ms + 1, UINT32_MAX);
  if (call && call->awaited_gpu) {
    reply.what = held_up_by(*call->awaited_gpu);
  } else if (stall && stall->culprit != peer) {
    reply.culprit = stall->culprit;
    reply.what = stall->what;
    reply.circular = stall->circular;
  } else if (call) {
    reply.what = stall       ? "is in this call, and waiting too"
                 : elsewhere ? "has started this call, and is waiting in " + other_call()
                             : "has started this call, but is not waiting for it or testing it";
  } else if (collective && matching->started(query.number)) {
    reply.what = "has finished this call, but what it sent has not arrived";
  } else {
    reply.what = elsewhere ? "has not made this call, and is waiting in " + other_call() : whereabouts(matching);
  }
  mesh_.send(peer, std::move(reply));
}

void StallDetector::on(int peer, const message::StallQuery& query) {
  forget_old_askers();
  askers_[{peer, query.question}] = {awake_time(), query};
  answer(peer, query);
  peers_.diagnose_link(peers_[peer]);
}

void StallDetector::on(int peer, const message::StallReply& answer) {
  for (Request& request : stalled_) {
    if (request.stall->question != answer.question || request.stall->asked_whom != peer) continue;
    request.stall->answered = true;
    // Counted back from the question, so that ranks which wait for each other do not make it later and later.
    if (answer.still_ms != UINT32_MAX) {
      request.stall->moved = std::max(request.stall->moved, request.stall->asked - answer.still_ms * 1ms);
      moved_ = std::max(moved_, request.stall->moved);
    }
    return blame(request, answer.culprit, answer.what, answer.circular);
  }
}

}  // namespace tutti::core
