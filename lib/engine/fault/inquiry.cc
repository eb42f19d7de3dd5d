#include "lib/engine/fault/inquiry.h"

namespace tutti::core {
namespace {

using Role = CallName::Role;

constexpr Duration kPeriod = 500ms;
constexpr const char* kSilent = "is not responding: it is stopped, or its host is overloaded";

const Stall* fresh_blame(Request& request) {
  const Stall* stall = request.stall ? &*request.stall : nullptr;
  const bool fresh = stall && stall->moves == request.moves() && Clock::now() - stall->watched < kPeriod;
  return fresh && stall->culprit >= 0 ? stall : nullptr;
}

std::string held_up_by(const Gpu& gpu) { return "is waiting for earlier work or a copy on " + gpu.name; }

// This rank's end of the call that the peer asks about, or null.
Request* counterpart(const Group& group, int peer, const message::Inquiry& inquiry) {
  const auto role = static_cast<Role>(inquiry.role);
  for (Task& task : role == Role::collective ? group.collectives : group.messages) {
    const CallName mine = Request::of(task).name();
    const bool fits = role == Role::collective
                          ? mine.number == inquiry.number
                          : mine.role != role && (mine.peer == peer || mine.peer == kAny) &&
                                (mine.number == inquiry.number || static_cast<int>(mine.number) == kAny ||
                                 static_cast<int>(inquiry.number) == kAny);
    if (fits) return &Request::of(task);
  }
  return nullptr;
}

}  // namespace

void Inquiry::watch(Request& request, Time now) {
  Group& group = request.group;
  if (!request.stall || request.stall->moves != request.moves()) request.stall.emplace(request.moves(), now);
  Stall& stall = *request.stall;
  // Time in which this process was itself suspended is not held against the others.
  if (request.waiters) stall.since += std::max<Duration>(now - stall.watched - kPeriod, 0s);
  stall.watched = now;
  if (group.failed()) return;
  const Duration stalled = now - stall.since;
  const Duration period = std::min({kPeriod, group.timeout / 3, stall_warning_ / 3});

  if (request.awaited_gpu) {
    if (stalled >= period)
      enforce(request, stalled, group.describe_self() + " " + held_up_by(*request.awaited_gpu), -1);
    return;
  }
  Peer* peer = request.awaited();
  if (!peer || peer->rank == group.self()) {
    if (stalled >= period && request.name().role != Role::collective)
      enforce(request, stalled, peer ? "this rank has not made the call that matches it" : "no rank has sent it", -1);
    return;
  }
  if (peer->state == Peer::State::departed && now - std::max(stall.since, peer->troubled_since) > Failures::kGrace)
    return group.fail({TUTTI_ERR_PEER, group.describe(peer->rank) +
                                           " has destroyed its communicator or exited, without making this call"});
  if (peer->fault_judged) failures_.suspect(*peer);
  if (stalled < period || !may_ask(request, now)) return;
  ask(request, *peer, now, period);
  // There is no verdict until an answer has had time to come.
  if (now - stall.first_asked >= period && stalled >= std::min(group.timeout, stall.warned ? kForever : stall_warning_))
    enforce(request, stalled, text(group.describe(stall.culprit), " ", stall.what), stall.culprit);
}

// Of the many requests that a program may be testing, a few speak for all.
bool Inquiry::may_ask(const Request& request, Time now) {
  constexpr int kMostAsking = 16;
  if (request.waiters || request.stall->among_stalled.listed()) return true;
  int asking = 0;
  for (Request& other : stalled_) {
    if (now - other.stall->watched > 4 * kPeriod && !other.waiters) other.stall->among_stalled.leave();
    asking += other.stall->among_stalled.listed() && &other.group == &request.group;
  }
  return asking < kMostAsking;
}

// A stopped rank is asked once, so that questions do not pile up in its socket.
void Inquiry::ask(Request& request, Peer& peer, Time now, Duration period) {
  Stall& stall = *request.stall;
  stalled_.add(stall.among_stalled, request);
  if (stall.asked_whom == peer.rank && !(stall.answered && now - stall.asked >= period)) {
    if (!stall.answered && now - stall.asked >= 2 * period) blame(request, peer.rank, kSilent);
    return;
  }
  if (stall.asked_whom < 0) stall.first_asked = now, stall.question = ++questions_;
  if (stall.asked_whom != peer.rank) blame(request, peer.rank, kSilent);
  const CallName call = request.name();
  mesh_.send(peer.rank, message::Inquiry{request.group.id, stall.question, call.signature.shape, call.number,
                                         call.signature.call, static_cast<uint8_t>(call.role)});
  stall.asked = now;
  stall.asked_whom = peer.rank;
  stall.answered = false;
  peers_.diagnose_link(peer);
}

void Inquiry::enforce(Request& request, Duration stalled, const std::string& verdict, int culprit) {
  Group& group = request.group;
  if (stalled >= group.timeout)
    group.fail({TUTTI_ERR_TIMEOUT, text("no progress for ", duration_text(group.timeout), ": ", verdict), culprit});
  else if (stalled >= stall_warning_ && !std::exchange(request.stall->warned, true))
    log_.warn(request.title(), " has made no progress for ", duration_text(stalled), ": ", verdict);
}

void Inquiry::forget_old_askers() {
  std::erase_if(askers_, [now = Clock::now()](const auto& asker) { return now - asker.second.first > 2 * kPeriod; });
}

void Inquiry::blame(Request& request, int culprit, std::string what, bool circular) {
  Stall& stall = *request.stall;
  if (stall.culprit == culprit && stall.what == what) return;
  stall.culprit = culprit;
  stall.what = std::move(what);
  stall.circular = circular;
  forget_old_askers();
  for (const auto& [who, asker] : askers_) answer(who.first, asker.second);
}

// Of a rank that is neither in the call nor waiting in another.
std::string Inquiry::whereabouts(const Stream* stream) {
  if (!stream) return "does not have this communicator";
  const Stream::LastMessage& message = stream->last_message;
  if (message.made && message.next == stream->next())
    return text("has not made this call; its last call was ", message.signature.describe(),
                message.tag == kAny ? "" : text(" with tag ", message.tag));
  if (stream->next() == Stream::kFirstSequence) return "has not made this call, nor any other on this communicator";
  return text("has not made this call; its last call was #", Stream::call_number(stream->next() - 1), ", ",
              stream->recall(stream->next() - 1)->describe());
}

// The asker may expect a part that this rank takes for empty. On the link, the answer follows all that has been sent.
void Inquiry::say_if_no_more(int rank, const message::Inquiry& inquiry, const Stream& stream, Request* call) {
  const auto is_sent_to = [&](const Contact& contact) {
    return contact.peer.rank == rank && !contact.plan.sends.empty();
  };
  if (call ? std::ranges::any_of(call->session()->contacts(), is_sent_to) : !stream.started(inquiry.number)) return;
  Peer& peer = peers_[rank];
  peers_.connect(peer);
  peer.note({stream.id, inquiry.shape, inquiry.number, inquiry.call, 0, 0, 0, Kind::no_more});
}

void Inquiry::answer(int peer, const message::Inquiry& inquiry) {
  const Group* group = groups_.find(inquiry.communicator);
  const Stream* stream = group ? inbox_.find(group->id) : nullptr;
  Request* call = group ? counterpart(*group, peer, inquiry) : nullptr;
  const bool collective = stream && static_cast<Role>(inquiry.role) == Role::collective;
  if (const Signature theirs{inquiry.shape, inquiry.call}; collective) {
    const Signature running = call ? call->name().signature : Signature{};
    const Signature* mine = call ? &running : stream->recall(inquiry.number);
    if (mine && !stream->agree(*mine, peer, theirs))
      return stream->mismatch(CallId{inquiry.number}, mine, peer, theirs);
    // Ranks whose counts differ may have chosen different algorithms.
    if (theirs.sparse() || (mine && *mine != theirs)) say_if_no_more(peer, inquiry, *stream, call);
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

  message::Answer reply{inquiry.question, groups_.roster().rank, "", circular};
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
  } else if (collective && stream->started(inquiry.number)) {
    reply.what = "has finished this call, but what it sent has not arrived";
  } else {
    reply.what = elsewhere ? "has not made this call, and is waiting in " + other_call() : whereabouts(stream);
  }
  mesh_.send(peer, std::move(reply));
}

void Inquiry::on(int peer, const message::Inquiry& inquiry) {
  forget_old_askers();
  askers_[{peer, inquiry.question}] = {Clock::now(), inquiry};
  answer(peer, inquiry);
  peers_.diagnose_link(peers_[peer]);
}

void Inquiry::on(int peer, const message::Answer& answer) {
  for (Request& request : stalled_) {
    if (request.stall->question != answer.question || request.stall->asked_whom != peer) continue;
    request.stall->answered = true;
    return blame(request, answer.culprit, answer.what, answer.circular);
  }
}

}  // namespace tutti::core
