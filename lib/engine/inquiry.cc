#include "lib/engine/inquiry.h"

#include "lib/engine/engine.h"

namespace tutti::core {
namespace {

constexpr Duration kPeriod = 500ms;
constexpr const char* kSilent = "is not responding: it is stopped, or its host is overloaded";

}  // namespace

void Inquiry::watch(Run& run, Time now) {
  Stall& stall = run.stall;
  Communicator& communicator = *run.owner;
  if (stall.moves != run.moves()) stall = {run.moves(), now, now};
  // Time in which this process was itself suspended is not held against the others.
  if (run.waiters) stall.since += std::max<Duration>(now - stall.watched - kPeriod, 0s);
  stall.watched = now;
  const Peer* peer = run.awaited();
  if (!peer || communicator.failed()) return;
  const Duration stalled = now - stall.since;

  if (peer->state == Peer::State::departed && now - std::max(stall.since, peer->troubled_since) > Failures::kGrace)
    return engine_.failures.fail(
        communicator, TUTTI_ERR_PEER,
        communicator.describe(peer->rank) + " has destroyed its communicator or exited, without making this call");
  if (peer->fault_judged) engine_.failures.suspect(engine_.peers[peer->rank]);

  const Duration period = std::min({kPeriod, communicator.timeout / 3, engine_.settings.stall_warning / 3});
  if (stalled < period) return;
  // A stopped rank is asked once, so that questions do not pile up in its socket.
  if (stall.asked_whom != peer->rank || (stall.answered && now - stall.asked >= period)) {
    if (stall.asked_whom < 0) stall.first_asked = now;
    if (stall.asked_whom != peer->rank) blame(run, peer->rank, kSilent);
    const Signature& call = run.signature();
    engine_.mesh.send(peer->rank,
                      message::Inquiry{communicator.id, run.stream().id, call.shape, run.sequence(), call.call});
    stall.asked = now;
    stall.asked_whom = peer->rank;
    stall.answered = false;
  } else if (!stall.answered && now - stall.asked >= 2 * period) {
    blame(run, peer->rank, kSilent);
  }
  // There is no verdict until an answer has had time to come.
  if (now - stall.first_asked < period) return;
  const auto verdict = [&] { return text(communicator.describe(stall.culprit), " ", stall.what); };
  if (stalled >= communicator.timeout)
    engine_.failures.fail(communicator, TUTTI_ERR_TIMEOUT,
                          text("no progress for ", duration_text(communicator.timeout), ": ", verdict()),
                          stall.culprit);
  else if (stalled >= engine_.settings.stall_warning && !std::exchange(stall.warned, true))
    engine_.log.warn(run.title(), " has made no progress for ", duration_text(stalled), ": ", verdict());
}

void Inquiry::forget_old_askers() {
  std::erase_if(askers_, [now = Clock::now()](const auto& asker) { return now - asker.second.first > 2 * kPeriod; });
}

void Inquiry::blame(Run& run, int culprit, std::string what) {
  if (run.stall.culprit == culprit && run.stall.what == what) return;
  run.stall.culprit = culprit;
  run.stall.what = std::move(what);
  forget_old_askers();
  for (const auto& [who, asker] : askers_) answer(who.first, asker.second);
}

const Stall* Inquiry::fresh_blame(const Run& run) const {
  const Stall& stall = run.stall;
  return stall.moves == run.moves() && stall.culprit >= 0 && Clock::now() - stall.watched < kPeriod ? &stall : nullptr;
}

void Inquiry::answer(int peer, const message::Inquiry& inquiry) {
  const Stream* stream = engine_.inbox.find(inquiry.stream);
  const Communicator* communicator = engine_.communicator(inquiry.communicator);
  const Run* run = stream ? stream->find(inquiry.sequence) : nullptr;
  const Signature theirs{inquiry.shape, inquiry.call};
  const Signature* mine = run ? &run->signature() : stream ? stream->recall(inquiry.sequence) : nullptr;
  if (mine && *mine != theirs && stream->communicator)
    return engine_.failures.mismatch(*stream, inquiry.sequence, *mine, peer, theirs);

  message::Answer reply{inquiry.stream, inquiry.sequence, engine_.job.roster.rank};
  const Stall* stall = run ? fresh_blame(*run) : nullptr;
  const Run* elsewhere = nullptr;
  for (const Run* other : engine_.running)
    if (other != run && fresh_blame(*other) && (other->waiters || !elsewhere)) elsewhere = other;
  const bool waits_elsewhere = elsewhere && elsewhere->waiters;
  if (!stall && waits_elsewhere && elsewhere->stall.culprit != peer) stall = &elsewhere->stall;
  const auto other_call = [&] { return text(elsewhere->title(), ", ", elsewhere->signature().describe()); };

  if (stall && stall->culprit != peer) {
    reply.culprit = stall->culprit;
    reply.what = stall->what;
  } else if (run) {
    reply.what = stall             ? "is in this call, and waiting too"
                 : waits_elsewhere ? "has started this call, and is waiting in " + other_call()
                                   : "has started this call, but is not waiting for it or testing it";
  } else if (stream && stream->started(inquiry.sequence)) {
    reply.what = "has finished this call, but what it sent has not arrived";
  } else if (waits_elsewhere) {
    reply.what = "has not made this call, and is waiting in " + other_call();
  } else if (const Stream* last = communicator ? communicator->latest.stream : nullptr) {
    reply.what = text("has not made this call; its last call was #", Stream::call_number(last->next - 1), ", ",
                      last->recall(last->next - 1)->describe());
  } else {
    reply.what =
        communicator ? "has not made this call, nor any other on this communicator" : "does not have this communicator";
  }
  engine_.mesh.send(peer, std::move(reply));
}

void Inquiry::on(int peer, const message::Inquiry& inquiry) {
  forget_old_askers();
  askers_[{peer, inquiry.stream}] = {Clock::now(), inquiry};
  answer(peer, inquiry);
}

void Inquiry::on(int peer, const message::Answer& answer) {
  const Stream* stream = engine_.inbox.find(answer.stream);
  Run* run = stream ? stream->find(answer.sequence) : nullptr;
  if (!run || run->stall.asked_whom != peer) return;
  run->stall.answered = true;
  blame(*run, answer.culprit, answer.what);
}

}  // namespace tutti::core
