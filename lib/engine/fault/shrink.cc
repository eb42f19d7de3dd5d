#include "lib/engine/fault/shrink.h"

namespace tutti::core {
namespace {

constexpr const char* kAbsent = "did not come to shrink in time, and was expelled from the job";

}  // namespace

bool Shrink::gone(int member) const {
  const Peer* peer = peers_.find(member);
  return peer && peer->state != Peer::State::present;
}

void Shrink::decide(uint64_t communicator, std::vector<int> survivors) {
  Ballot& ballot = ballots_[communicator];
  ballot.decided = std::move(survivors);
  for (const int voter : std::exchange(ballot.voters, {}))
    if (voter != self_) mesh_.send(voter, message::Decision{communicator, ballot.decided});
}

void Shrink::follow(const MemberGroup& group, int coordinator) {
  ballots_[group.id].coordinator = coordinator;
  if (coordinator != self_) return mesh_.send(coordinator, message::Vote{group.id});
  for (const int member : group.members)
    if (member != coordinator) mesh_.send(member, message::Poll{group.id});
}

// Decides, or gives a member whose vote is lacking.
int Shrink::coordinate(const MemberGroup& group, bool overdue) {
  const Ballot& ballot = ballots_[group.id];
  std::vector<int> survivors = ballot.reported;
  for (const int member : ballot.reported.empty() ? group.members : std::vector<int>()) {
    if (overdue && !gone(member) && !ballot.voters.contains(member)) failures_.expel(member, kAbsent);
    if (gone(member)) continue;
    if (!ballot.voters.contains(member)) return member;
    survivors.push_back(member);
  }
  decide(group.id, std::move(survivors));
  return -1;
}

std::vector<int> Shrink::agree(MemberGroup& group, Driver& driver) {
  Ballot& ballot = ballots_[group.id];
  if (!ballot.decided.empty()) fail(TUTTI_ERR_ARGUMENT, "this communicator has already been shrunk");
  group.fail({TUTTI_ERR_ABORTED, group.describe_self() + " has begun to shrink the communicator"});
  if (const int late = group.failure().late(); late >= 0 && !gone(late))
    failures_.expel(late, "missed a deadline, and was expelled from the job");
  group.aborted = false;
  ballot.voters.insert(self_);

  Time since = Clock::now();
  bool warned = false;
  driver.until(
      [&] {
        if (gone(self_))
          fail(TUTTI_ERR_PEER, "cannot shrink: this is ", group.describe_self(), ", which ", peers_[self_].fate);
        if (group.aborted) fail(TUTTI_ERR_ABORTED, "shrink was aborted");
        if (!ballot.decided.empty()) return true;
        const int first = *std::ranges::find_if(group.members, [&](int member) { return !gone(member); });
        if (first != ballot.coordinator) {
          follow(group, first);
          since = Clock::now();
        }
        const Duration waited = Clock::now() - since;
        const int awaited = first == self_ ? coordinate(group, waited > group.timeout) : first;
        if (first != self_ && waited > 2 * group.timeout) failures_.expel(first, kAbsent);
        if (awaited >= 0 && waited > stall_warning_ && !std::exchange(warned, true))
          log_.warn("shrink has waited ", duration_text(waited), " for ", group.describe(awaited),
                    first == self_ ? "" : ", which gathers the others and names any that is absent");
        return !ballot.decided.empty();
      },
      &group);
  if (!std::ranges::count(ballot.decided, self_))
    fail(TUTTI_ERR_PEER, "cannot shrink: the others have gone on without this rank");
  return ballot.decided;
}

// It is a decision that this rank alone survives, which any coordinator adopts.
void Shrink::veto(const MemberGroup& group) {
  decide(group.id, {self_});
  for (const int poller : ballots_[group.id].pollers) mesh_.send(poller, message::Vote{group.id, {self_}});
}

void Shrink::on(int peer, const message::Poll& poll) {
  Ballot& ballot = ballots_[poll.communicator];
  if (!ballot.decided.empty()) return mesh_.send(peer, message::Vote{poll.communicator, ballot.decided});
  ballot.pollers.insert(peer);
}

void Shrink::on(int peer, const message::Vote& vote) {
  Ballot& ballot = ballots_[vote.communicator];
  if (!ballot.decided.empty()) return mesh_.send(peer, message::Decision{vote.communicator, ballot.decided});
  ballot.voters.insert(peer);
  if (!vote.decided.empty()) ballot.reported = vote.decided;
}

void Shrink::on(int peer, const message::Decision& decision) {
  // At once, so that a poll which comes with the same news finds this rank decided.
  if (const Ballot& ballot = ballots_[decision.communicator]; peer == ballot.coordinator && ballot.decided.empty())
    decide(decision.communicator, decision.survivors);
}

}  // namespace tutti::core
