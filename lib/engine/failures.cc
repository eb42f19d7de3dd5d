#include "lib/engine/failures.h"

#include "lib/engine/engine.h"

namespace tutti::core {
namespace {

constexpr Duration kTimeToFence = 3s;
constexpr size_t kMostUnclaimed = 1024;

}  // namespace

void Failures::mark(Communicator& communicator, Communicator::Failure failure) {
  if (communicator.failed()) return;
  engine_.log.debug("a communicator failed: ", failure.cause);
  communicator.failure = std::move(failure);
  urgent_ = true;
  engine_.waiting.wake_sleepers();
}

void Failures::fail(Communicator& communicator, tutti_status status, const std::string& cause, int culprit) {
  if (communicator.failed()) return;
  engine_.mesh.flood(message::Revoke{communicator.id, status, culprit, cause.substr(0, 4096)});
  mark(communicator, {status, cause, culprit});
}

void Failures::mismatch(const Stream& stream, uint32_t sequence, std::optional<Signature> mine, int peer,
                        Signature theirs) {
  Communicator& communicator = *stream.communicator;
  std::array calls{
      std::pair(communicator.rank(),
                text(communicator.describe_self(), " called ", mine ? mine->describe() : "something else")),
      std::pair(communicator.rank_of(peer), text(communicator.describe(peer), " called ", theirs.describe()))};
  std::ranges::sort(calls);
  fail(communicator, TUTTI_ERR_MISMATCH,
       text("ranks differ in call #", Stream::call_number(sequence),
            stream.tag < 0 ? "" : text(" with tag ", stream.tag), ": ", calls[0].second, ", but ", calls[1].second,
            mine == theirs ? " with other counts" : ""));
}

void Failures::fail_everything(const Error& own) {
  for (const auto& entry : engine_.communicators)
    fail(*entry.second, own.status(), text(entry.second->describe_self(), ": ", own.what()));
}

void Failures::expel(int member, const std::string& why) {
  const message::Death death{member, false, why};
  engine_.mesh.flood(death);
  on(death);
}

void Failures::blame_death(Communicator& communicator, const Peer& peer) {
  if (communicator.rank_of(peer.rank) >= 0)
    mark(communicator, {TUTTI_ERR_PEER, text(communicator.describe(peer.rank), " ", peer.fate)});
}

void Failures::catch_up(Communicator& communicator) {
  for (const message::Revoke& revoke : unclaimed_)
    if (revoke.communicator == communicator.id) mark(communicator, {revoke.status, revoke.cause, revoke.culprit});
  for (const Peer* peer : dead_) blame_death(communicator, *peer);
}

void Failures::on(const message::Death& death) {
  Peer& peer = engine_.peers[death.rank];
  if (peer.state == Peer::State::dead) return;
  peer.state = Peer::State::dead;
  peer.exited = death.certain;
  peer.fate = death.how;
  dead_.push_back(&peer);
  for (const auto& entry : engine_.communicators) blame_death(*entry.second, peer);
  stop_runs();
  // A process that is only out of reach could come back and write through its mappings.
  if (!peer.exited && peer.link && peer.transport->traits().maps)
    for (Run* run : engine_.running)
      for (const Contact& contact : run->contacts())
        if (contact.peer == &peer && contact.exposed) run->withdraw_buffers();
  engine_.peers.drop_link(peer);
}

void Failures::on(const message::Revoke& revoke) {
  if (Communicator* communicator = engine_.communicator(revoke.communicator))
    return mark(*communicator, {revoke.status, revoke.cause, revoke.culprit});
  if (unclaimed_.size() == kMostUnclaimed) unclaimed_.pop_front();
  unclaimed_.push_back(revoke);
}

void Failures::on(int peer, const message::Fence& fence) {
  owed_.push_back({fence.communicator, &engine_.peers[peer]});
}

void Failures::on(int peer, const message::Fenced& fenced) {
  for (Drain& drain : drains_)
    if (drain.communicator == fenced.communicator) drain.unfenced.erase(peer);
}

void Failures::stop_runs() {
  if (!std::exchange(urgent_, false)) return;
  for (const auto& [id, communicator] : engine_.communicators) {
    if (!communicator->failed()) continue;
    std::optional<Drain> drain;
    for (Stream* stream : communicator->streams()) {
      engine_.inbox.discard_strays(*stream);
      for (Run* run : stream->running) {
        if (run->state() == Run::State::draining) continue;
        run->stop();
        if (!drain) drain = Drain{id, Clock::now() + kTimeToFence};
        for (const Contact& contact : run->contacts())
          if (contact.exposed && drain->unfenced.insert(contact.peer->rank).second)
            engine_.mesh.send(contact.peer->rank, message::Fence{id});
      }
    }
    if (!drain) continue;
    // The rank that missed the deadline has had its time.
    if (drain->unfenced.contains(communicator->failure.culprit)) drain->deadline = Clock::now() + kGrace;
    drains_.push_back(std::move(*drain));
  }
}

bool Failures::drained(Drain& drain) {
  Communicator* communicator = engine_.communicator(drain.communicator);
  if (!communicator) return true;
  std::vector<Run*> runs;
  std::set<int> holdouts;
  for (const Stream* stream : communicator->streams()) {
    for (Run* run : stream->running) {
      runs.push_back(run);
      for (const Contact& contact : run->contacts()) {
        const Peer& peer = *contact.peer;
        // A link that maps, or that has no windows, is done with the caller's memory whenever it returns.
        const bool reads_buffers =
            peer.listening() && peer.transport->traits().direct_from != SIZE_MAX && peer.link->settled() < contact.mark;
        if (peer.state == Peer::State::present && (reads_buffers || drain.unfenced.contains(peer.rank)))
          holdouts.insert(peer.rank);
      }
    }
  }
  // A rank that was itself suspended has yet to read the answers, and one that has been expelled will get none.
  const Time now = Clock::now();
  if (now - std::exchange(drain.looked, now) > kGrace) drain.deadline = std::max(drain.deadline, now + kGrace);
  const bool expelled = engine_.peers[engine_.job.roster.rank].state == Peer::State::dead;
  if (!holdouts.empty() && now < drain.deadline && !expelled) return false;
  for (const int rank : holdouts) expel(rank, "stopped responding, and was expelled from the job");
  for (Run* run : runs) run->end(communicator->failure.status, communicator->failure.cause);
  return true;
}

void Failures::suspect(Peer& peer) {
  if (suspects_.emplace(&peer, peer.fault_judged).second && !peer.fault_judged)
    engine_.mesh.send(peer.rank, message::Probe{});
}

void Failures::on(int peer, const message::Alive& /*alive*/) {
  if (const auto found = suspects_.find(&engine_.peers[peer]); found != suspects_.end()) found->second = true;
}

// A link fails when its peer dies or its host falls silent, so it is blamed only once the peer has answered, or has had
// the time to be found dead. True when that is settled.
bool Failures::judge(Peer& peer, bool alive) {
  if (peer.state != Peer::State::present) return true;
  const Duration patience = alive ? kGrace : engine_.settings.keepalive + 2 * kGrace;
  if (peer.fault_status != TUTTI_ERR_RESOURCE && Clock::now() - peer.troubled_since < patience) return false;
  peer.fault_judged = true;
  for (const auto& [id, communicator] : engine_.communicators)
    if (communicator->rank_of(peer.rank) >= 0)
      fail(*communicator, peer.fault_status,
           text("the ", engine_.peers.transport_name(peer.rank), " link from ", communicator->describe_self(), " to ",
                communicator->describe(peer.rank), " failed: ", peer.fault));
  return true;
}

void Failures::tend() {
  std::erase_if(suspects_, [&](const auto& suspect) { return judge(*suspect.first, suspect.second); });
  stop_runs();
  if (!drains_.empty() || !owed_.empty()) engine_.peers.sweep();
  owed_.remove_if([&](OwedFence& fence) {
    // The news that failed the asker's communicator is on its way here too.
    const Communicator* communicator = engine_.communicator(fence.communicator);
    if (fence.peer->state != Peer::State::present) return true;
    if (communicator && (!communicator->failed() || urgent_)) return false;
    const bool writes = fence.peer->listening() && !fence.peer->transport->traits().maps;
    if (writes && !fence.mark) fence.mark = fence.peer->link->issued();
    if (writes && fence.peer->link->settled() < *fence.mark) return false;
    engine_.mesh.send(fence.peer->rank, message::Fenced{fence.communicator});
    return true;
  });
  for (auto drain = drains_.begin(); drain != drains_.end();)
    drain = drained(*drain) ? drains_.erase(drain) : std::next(drain);
}

}  // namespace tutti::core
