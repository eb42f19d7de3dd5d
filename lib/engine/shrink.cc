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

void Shrink::coordinate(const Communicator& communicator, Ballot& ballot, bool overdue) {
  std::vector<int> survivors = ballot.reported;
  for (const int member : ballot.reported.empty() ? communicator.members : std::vector<int>()) {
    if (overdue && !gone(member) && !ballot.voters.contains(member)) engine_.failures.expel(member, kAbsent);
    if (gone(member)) continue;
    if (!ballot.voters.contains(member)) return;
    survivors.push_back(member);
  }
  ballot.decided = std::move(survivors);
  for (const int voter : ballot.voters)
    if (voter != engine_.job.roster.rank) engine_.mesh.send(voter, message::Decision{communicator.id, ballot.decided});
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

  int coordinator = -1;
  Time since;
  engine_.waiting.until(
      [&] {
        if (gone(self))
          fail(TUTTI_ERR_PEER, "cannot shrink: this is ", communicator.describe_self(), ", which ",
               engine_.peers[self].fate);
        if (communicator.aborted) fail(TUTTI_ERR_ABORTED, "shrink was aborted");
        // A coordinator that decided and then left in order is still to be believed.
        if (const auto offer = ballot.offered.find(coordinator); offer != ballot.offered.end())
          ballot.decided = offer->second;
        if (!ballot.decided.empty()) return true;
        if (const int first = *std::ranges::find_if(communicator.members, [&](int member) { return !gone(member); });
            first != coordinator) {
          coordinator = first;
          since = Clock::now();
          if (first != self) engine_.mesh.send(first, message::Vote{communicator.id});
          for (const int member : first == self ? communicator.members : std::vector<int>())
            if (member != self) engine_.mesh.send(member, message::Poll{communicator.id});
        }
        if (coordinator == self)
          coordinate(communicator, ballot, Clock::now() - since > communicator.timeout);
        else if (Clock::now() - since > 2 * communicator.timeout)
          engine_.failures.expel(coordinator, kAbsent);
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
  ballots_[decision.communicator].offered[peer] = decision.survivors;
}

}  // namespace tutti::core
