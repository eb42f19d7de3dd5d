#include "lib/engine/shrink.h"

#include "lib/engine/engine.h"

namespace tutti::core {
namespace {

constexpr const char* kAbsent = "did not come to shrink in time, and was expelled from the job";

}  // namespace

bool Shrink::gone(int member) const {
  const Peer* peer = engine_.peers.find(member);
  return peer && peer->state != Peer::State::present;
}

void Shrink::decide(uint64_t communicator, std::vector<int> survivors) {
  Ballot& ballot = ballots_[communicator];
  ballot.decided = std::move(survivors);
  for (const int voter : std::exchange(ballot.voters, {}))
    if (voter != engine_.job.roster.rank) engine_.mesh.send(voter, message::Decision{communicator, ballot.decided});
}

void Shrink::follow(const Communicator& communicator, int coordinator) {
  ballots_[communicator.id].coordinator = coordinator;
  if (coordinator != engine_.job.roster.rank) return engine_.mesh.send(coordinator, message::Vote{communicator.id});
  for (const int member : communicator.members)
    if (member != coordinator) engine_.mesh.send(member, message::Poll{communicator.id});
}

// Decides, or gives a member whose vote is lacking.
int Shrink::coordinate(const Communicator& communicator, bool overdue) {
  const Ballot& ballot = ballots_[communicator.id];
  std::vector<int> survivors = ballot.reported;
  for (const int member : ballot.reported.empty() ? communicator.members : std::vector<int>()) {
    if (overdue && !gone(member) && !ballot.voters.contains(member)) engine_.failures.expel(member, kAbsent);
    if (gone(member)) continue;
    if (!ballot.voters.contains(member)) return member;
    survivors.push_back(member);
  }
  decide(communicator.id, std::move(survivors));
  return -1;
}

std::vector<int> Shrink::agree(Communicator& communicator) {
  const int self = engine_.job.roster.rank;
  Ballot& ballot = ballots_[communicator.id];
  if (!ballot.decided.empty()) fail(TUTTI_ERR_ARGUMENT, "this communicator has already been shrunk");
  engine_.failures.fail(communicator, TUTTI_ERR_ABORTED,
                        communicator.describe_self() + " has begun to shrink the communicator");
  if (const int late = communicator.failure.culprit; late >= 0 && !gone(late))
    engine_.failures.expel(late, "missed a deadline, and was expelled from the job");
  communicator.aborted = false;
  ballot.voters.insert(self);

  Time since = Clock::now();
  bool warned = false;
  engine_.waiting.until(
      [&] {
        if (gone(self))
          fail(TUTTI_ERR_PEER, "cannot shrink: this is ", communicator.describe_self(), ", which ",
               engine_.peers[self].fate);
        if (communicator.aborted) fail(TUTTI_ERR_ABORTED, "shrink was aborted");
        if (!ballot.decided.empty()) return true;
        const int first = *std::ranges::find_if(communicator.members, [&](int member) { return !gone(member); });
        if (first != ballot.coordinator) {
          follow(communicator, first);
          since = Clock::now();
        }
        const Duration waited = Clock::now() - since;
        const int awaited = first == self ? coordinate(communicator, waited > communicator.timeout) : first;
        if (first != self && waited > 2 * communicator.timeout) engine_.failures.expel(first, kAbsent);
        if (awaited >= 0 && waited > engine_.settings.stall_warning && !std::exchange(warned, true))
          engine_.log.warn("shrink has waited ", duration_text(waited), " for ", communicator.describe(awaited),
                           first == self ? "" : ", which gathers the others and names any that is absent");
        return !ballot.decided.empty();
      },
      &communicator);
  if (!std::ranges::count(ballot.decided, self))
    fail(TUTTI_ERR_PEER, "cannot shrink: the others have gone on without this rank");
  return ballot.decided;
}

void Shrink::on(int peer, const message::Poll& poll) {
  if (const auto found = ballots_.find(poll.communicator); found != ballots_.end() && !found->second.decided.empty())
    engine_.mesh.send(peer, message::Vote{poll.communicator, found->second.decided});
}

void Shrink::on(int peer, const message::Vote& vote) {
  Ballot& ballot = ballots_[vote.communicator];
  if (!ballot.decided.empty()) return engine_.mesh.send(peer, message::Decision{vote.communicator, ballot.decided});
  ballot.voters.insert(peer);
  if (!vote.decided.empty()) ballot.reported = vote.decided;
}

void Shrink::on(int peer, const message::Decision& decision) {
  // At once, so that a poll which comes with the same news finds this rank decided.
  if (const Ballot& ballot = ballots_[decision.communicator]; peer == ballot.coordinator && ballot.decided.empty())
    decide(decision.communicator, decision.survivors);
}

}  // namespace tutti::core
