#include "lib/control/agreement.h"

#include <algorithm>

namespace tutti::core {
namespace {

constexpr const char* kAbsent = "did not come to shrink in time, and was expelled from the job";
constexpr const char* kLate = "missed a deadline, and was expelled from the job";
// Members wait for a coordinator for different times, so that mostly one takes over.
constexpr Duration kTimeToLead = 500ms, kTimeToLeadPerRank = 50ms;
// The more members have accepted a decision, the more of them may exit before it is lost.
constexpr Duration kTimeToAccept = 2s;

// A ballot is a round above a rank, and never 0.
int coordinator_of(uint64_t ballot) { return static_cast<int32_t>(ballot); }
uint64_t ballot_after(uint64_t ballot, int rank) { return ((ballot >> 32) + 1) << 32 | static_cast<uint32_t>(rank); }

}  // namespace

template <class Holds>
bool Agreement::quorum(const Wait& wait, Holds holds) const {
  if (roster_.minority) return true;
  int some = 0, all = 0, lowest = -1;
  for (const int member : wait.request.members) {
    if (membership_.state(member) == MemberState::exited) continue;
    if (all++ == 0) lowest = member;
    some += membership_.present(member) && holds(member);
  }
  return all > 0 && is_majority(some, all, membership_.present(lowest) && holds(lowest));
}

void Agreement::tell_members(const std::vector<int>& members, const message::Any& message) {
  for (const int member : members)
    if (member != roster_.rank) membership_.send(member, message);
}

void Agreement::begin(Request request) {
  const uint64_t id = request.communicator;
  Record& record = records_[id];
  if (!record.decided.empty()) return environment_.report(roster_.rank, message::Decision{id, record.decided});
  const auto entry = waits_.try_emplace(id, Wait{{}, environment_.now()}).first;
  entry->second.request = std::move(request);
  entry->second.began = entry->second.calm = environment_.now();
  if (!std::exchange(record.came, true)) vote(id);
  advance(entry->second, environment_.now());
}

void Agreement::withdraw(uint64_t communicator) {
  const auto found = waits_.find(communicator);
  if (found == waits_.end()) return;
  found->second.request.timeout = kForever;
  found->second.request.accused = -1;
}

void Agreement::veto(uint64_t communicator, const std::vector<int>& members) {
  decide(communicator, {roster_.rank});
  tell_members(members, message::Decision{communicator, records_[communicator].decided});
}

void Agreement::confess(uint64_t communicator) {
  records_[communicator].late = true;
  resign_if_pressed(communicator);
}

bool Agreement::coordinates(uint64_t communicator) const {
  const auto found = waits_.find(communicator);
  return found != waits_.end() && found->second.lead;
}

int Agreement::awaited(uint64_t communicator) const {
  const auto found = waits_.find(communicator);
  if (found == waits_.end()) return -1;
  const Wait& wait = found->second;
  if (const uint64_t ballot = records_.at(communicator).promised; !wait.lead)
    return ballot ? coordinator_of(ballot) : -1;
  for (const int member : wait.request.members)
    if (membership_.present(member) && !wait.lead->voters.contains(member)) return member;
  return -1;
}

// ---- Any member ----

// False if the message is of an old ballot, or of a matter that has been decided. The peer is then told.
bool Agreement::follow(int peer, uint64_t communicator, uint64_t ballot) {
  Record& record = records_[communicator];
  if (!record.decided.empty()) return membership_.send(peer, message::Decision{communicator, record.decided}), false;
  if (ballot < record.promised) return membership_.send(peer, message::Poll{communicator, record.promised}), false;
  const bool higher = std::exchange(record.promised, ballot) < ballot;
  if (higher) record.ultimatum = message::Poll::none;
  if (const auto found = waits_.find(communicator); found != waits_.end()) {
    found->second.heard = environment_.now();
    if (higher) found->second.lead.reset();
  }
  if (higher && record.came) vote(communicator);
  return true;
}

void Agreement::vote(uint64_t communicator) {
  const Record& record = records_[communicator];
  if (const int coordinator = coordinator_of(record.promised); record.promised && coordinator != roster_.rank)
    membership_.send(coordinator, message::Vote{communicator, record.promised, record.accepted_in, record.accepted});
}

void Agreement::resign_if_pressed(uint64_t communicator) {
  const Record& record = records_[communicator];
  if (record.came || !record.decided.empty()) return;
  if (record.ultimatum == message::Poll::overdue) membership_.resign(kAbsent);
  if (record.ultimatum == message::Poll::if_late && record.late) membership_.resign(kLate);
}

void Agreement::decide(uint64_t communicator, std::vector<int> survivors) {
  Record& record = records_[communicator];
  if (!record.decided.empty()) return;
  record = {.decided = std::move(survivors)};
  const auto wait = waits_.extract(communicator);
  if (!wait) return;
  const message::Decision decision{communicator, record.decided};
  if (wait.mapped().lead) tell_members(wait.mapped().request.members, decision);
  environment_.report(roster_.rank, decision);
}

void Agreement::on(int peer, const message::Poll& poll) {
  if (!follow(peer, poll.communicator, poll.ballot) || poll.ultimatum == message::Poll::none) return;
  records_[poll.communicator].ultimatum = static_cast<Ultimatum>(poll.ultimatum);
  resign_if_pressed(poll.communicator);
}

void Agreement::on(int peer, const message::Propose& proposal) {
  if (!follow(peer, proposal.communicator, proposal.ballot)) return;
  Record& record = records_[proposal.communicator];
  record.accepted_in = proposal.ballot;
  record.accepted = proposal.survivors;
  membership_.send(peer, message::Accept{proposal.communicator, proposal.ballot});
}

void Agreement::on(int /*peer*/, const message::Decision& decision) {
  decide(decision.communicator, decision.survivors);
}

bool Agreement::receive(int peer, const message::Any& message) {
  return std::visit(
      [&](const auto& one) {
        constexpr bool kOwn = requires { on(peer, one); };
        if constexpr (kOwn) on(peer, one);
        return kOwn;
      },
      message);
}

std::string Agreement::obstacle(const Wait& wait, Time now) const {
  if (!membership_.present(roster_.rank)) return "this rank is no longer in the job";
  if (!quorum(wait, [](int /*member*/) { return true; })) {
    const auto& members = wait.request.members;
    const auto count = [&](MemberState state) {
      return std::ranges::count(members, state, [&](int member) { return membership_.state(member); });
    };
    return text("only ", count(MemberState::present), " of the ", std::ssize(members) - count(MemberState::exited),
                " members that may be running are on this side, which is no majority, and the others may go on. Join "
                "them with tutti_join, or set TUTTI_MINORITY=1 if both sides may go on");
  }
  if (now - wait.began > 2 * wait.request.timeout + roster_.longest_silence())
    return text("no majority of the members agreed within ", duration_text(now - wait.began));
  return {};
}

void Agreement::advance(Wait& wait, Time now) {
  const uint64_t id = wait.request.communicator, ballot = records_[id].promised;
  if (std::string why = obstacle(wait, now); !why.empty()) {
    environment_.report(roster_.rank, message::Decision{id, {}, std::move(why)});
    return void(waits_.erase(id));
  }
  if (membership_.alerted()) wait.calm = now;
  if (!wait.lead) {
    const auto can_lead = [&](int member) { return membership_.present(member) && membership_.silence(member) == 0s; };
    const int coordinator = coordinator_of(ballot);
    // The coordinator may be waiting for a member that only others can reach.
    const Duration allowed =
        membership_.alerted() ? std::min(wait.request.timeout, roster_.silence_scale() / 4) : wait.request.timeout;
    const bool overdue = now - wait.heard > allowed + 2 * Membership::kTimeToAnswer;
    if (ballot && coordinator != roster_.rank && can_lead(coordinator) && !overdue) return void(wait.led = now);
    const auto& members = wait.request.members;
    const auto before = std::ranges::count_if(members.begin(), std::ranges::find(members, roster_.rank), can_lead);
    if (before > 0 && now - wait.led < kTimeToLead + before * kTimeToLeadPerRank) return;
    take_over(wait);
  }
  wait.led = now;
  if (!wait.lead->proposed) gather(wait, now);
  if (wait.lead->proposed) conclude(wait, now);
}

Time Agreement::advance() {
  if (waits_.empty()) return Time::max();
  const Time now = environment_.now();
  for (auto next = waits_.begin(); next != waits_.end();) advance(next++->second, now);
  return now + 100ms;
}

// ---- The coordinator ----

void Agreement::take_over(Wait& wait) {
  Record& record = records_[wait.request.communicator];
  record.promised = ballot_after(record.promised, roster_.rank);
  wait.lead = Lead{.voters = {roster_.rank}, .latest = record.accepted_in, .proposal = record.accepted};
  tell_members(wait.request.members, message::Poll{wait.request.communicator, record.promised});
}

void Agreement::on(int peer, const message::Vote& vote) {
  if (!follow(peer, vote.communicator, vote.ballot) || !coordinates(vote.communicator)) return;
  Lead& lead = *waits_.at(vote.communicator).lead;
  lead.voters.insert(peer);
  if (lead.proposed || vote.accepted_in <= lead.latest) return;
  lead.latest = vote.accepted_in;
  lead.proposal = vote.accepted;
}

void Agreement::on(int peer, const message::Accept& accept) {
  if (follow(peer, accept.communicator, accept.ballot) && coordinates(accept.communicator))
    waits_.at(accept.communicator).lead->acceptors.insert(peer);
}

void Agreement::gather(Wait& wait, Time now) {
  Lead& lead = *wait.lead;
  const Request& request = wait.request;
  Record& record = records_[request.communicator];
  if (!quorum(wait, [&](int member) { return lead.voters.contains(member); })) return;
  if (lead.latest == 0) {
    const auto unreached = [&](int member) { return !lead.voters.contains(member) && membership_.stuck(member); };
    if (std::ranges::any_of(request.members, unreached)) wait.calm = now;
    const bool overdue = now - wait.calm > request.timeout;
    std::vector<int> survivors;
    bool complete = true;
    for (const int member : request.members) {
      if (!membership_.present(member)) continue;
      if (lead.voters.contains(member)) {
        survivors.push_back(member);
        continue;
      }
      complete = false;
      const bool accused = member == request.accused;
      if (!overdue && !accused) continue;
      const Ultimatum ultimatum = overdue ? message::Poll::overdue : message::Poll::if_late;
      if (std::exchange(lead.pressed[member], ultimatum) != ultimatum)
        membership_.send(member, message::Poll{request.communicator, record.promised, ultimatum});
      membership_.expel_if_stopped(member, accused ? Membership::kTimeToAnswerIfLate : Membership::kTimeToAnswer,
                                   accused ? kLate : kAbsent);
    }
    if (!complete) return;
    lead.proposal = std::move(survivors);
  }
  record.accepted_in = record.promised;
  record.accepted = lead.proposal;
  lead.acceptors = {roster_.rank};
  lead.proposed = true;
  tell_members(request.members, message::Propose{request.communicator, record.promised, lead.proposal});
}

void Agreement::conclude(Wait& wait, Time now) {
  Lead& lead = *wait.lead;
  const auto accepted = [&](int member) { return lead.acceptors.contains(member); };
  if (!quorum(wait, accepted)) return;
  if (!lead.accepted_at) lead.accepted_at = now;
  const auto settled = [&](int member) { return accepted(member) || !membership_.present(member); };
  if (now - *lead.accepted_at > kTimeToAccept || std::ranges::all_of(lead.proposal, settled))
    decide(wait.request.communicator, lead.proposal);
}

}  // namespace tutti::core
