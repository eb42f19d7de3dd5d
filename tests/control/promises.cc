// What docs/failures.md promises of a bad network, as checks on a simulated history.
#include <algorithm>
#include <set>

#include "lib/base/error.h"
#include "tests/control/simulator.h"

namespace simulation {
namespace {

bool ever_cut(const Scenario& scenario, int rank, int peer) {
  const int a = scenario.host_of[rank], b = scenario.host_of[peer];
  return std::ranges::any_of(scenario.cuts, [&](const Cut& cut) { return cut.blocks(a, b) || cut.blocks(b, a); });
}

bool has(const Scenario& scenario, Incident::Kind kind) {
  return std::ranges::count(scenario.incidents, kind, &Incident::kind) > 0;
}

// It may rightly be expelled: it was stopped, or did not come in time to shrink or to grow, even if only because it was
// held up in another wait.
bool at_fault(const Scenario& scenario, const History& history, int rank) {
  const bool disturbed = !scenario.cuts.empty() || std::ranges::any_of(history.ranks, &History::Rank::pressed) ||
                         scenario.incidents.size() > 1;
  return history.ranks[rank].pressed || (has(scenario, Incident::grow) && disturbed);
}

// A decision can be lost with a member that exits. Those who had it then hold a communicator in which nothing works, as
// the ranks that decide again are members of it, and they must get no further.
bool is_dead_end(const History& history, const History::Descent& earlier, const History::Descent& later) {
  for (const auto& [parent, descents] : history.descents)
    for (const History::Descent& next : descents)
      if (next.rank == earlier.rank && next.at > earlier.at) return false;
  return !history.ranks[earlier.rank].working && std::ranges::includes(earlier.survivors, later.survivors);
}

std::string one_descendant(const History& history) {
  for (const auto& [parent, descents] : history.descents) {
    for (const History::Descent& later : descents) {
      if (later.survivors == descents[0].survivors) continue;
      for (const History::Descent& earlier : descents)
        if (earlier.at <= later.at && earlier.survivors != later.survivors &&
            history.ranks[earlier.rank].ended.value_or(Time::max()) > later.at && !is_dead_end(history, earlier, later))
          return text("ranks ", earlier.rank, " and ", later.rank, " go on in different communicators");
    }
  }
  return {};
}

// The majority is taken at its smallest: without any rank that was ever lost, stopped or absent.
std::string reachable_ranks_stay(const Scenario& scenario, const History& history) {
  std::set<int> removed;
  for (const History::Removal& removal : history.removals)
    if (removal.flooded) removed.insert(removal.rank);
  for (const int rank : removed) {
    int balance = 0;
    for (int peer = 0; peer < scenario.size(); ++peer) {
      const History::Rank& other = history.ranks[peer];
      const bool lost = other.ended || other.pressed || (peer != rank && removed.contains(peer));
      // After a suspension an exit cannot be proved, and so that rank still counts.
      balance += ever_cut(scenario, rank, peer) || (other.ended && has(scenario, Incident::suspend)) ? -1
                 : lost                                                                              ? 0
                                                                                                     : 1;
    }
    if (balance > 0 && !at_fault(scenario, history, rank))
      return text("rank ", rank, " was expelled, though the majority could always reach it");
  }
  return {};
}

std::string short_outages_cost_a_pause(const Scenario& scenario, const History& history) {
  Time begins = Time::max(), ends = Time::min();
  for (const Cut& cut : scenario.cuts) begins = std::min(begins, cut.begins), ends = std::max(ends, cut.ends);
  if (!scenario.cuts.empty() && ends - begins >= scenario.limit) return {};
  for (const History::Removal& removal : history.removals)
    if (!at_fault(scenario, history, removal.rank) && !at_fault(scenario, history, removal.by))
      return text("rank ", removal.by, " lost rank ", removal.rank, " in an outage under the limit");
  return {};
}

std::string every_wait_ends(const Scenario& scenario, const History& history) {
  for (int rank = 0; rank < scenario.size(); ++rank) {
    const History::Rank& one = history.ranks[rank];
    if (one.ended) continue;
    if (one.waiting) return text("rank ", rank, " waits for ever");
    // In a partial partition, calls end by their deadline.
    const auto severs = [&](int member) {
      return std::ranges::any_of(scenario.cuts, [&](const Cut& cut) {
        return scenario.cuts.size() == 1 && cut.ends - cut.begins == kForever && !cut.one_way &&
               !std::ranges::count(cut.sides, 0) && cut.blocks(scenario.host_of[rank], scenario.host_of[member]);
      });
    };
    const auto lost = [&](int member) {
      return severs(member) || (scenario.cuts.empty() && history.ranks[member].ended);
    };
    if (one.working && std::ranges::any_of(one.members, lost))
      return text("rank ", rank, " never learns that its communicator has lost a member");
  }
  return {};
}

std::string the_majority_goes_on(const Scenario& scenario, const History& history) {
  if (scenario.cuts.size() != 1 || !scenario.incidents.empty()) return {};
  const Cut& cut = scenario.cuts[0];
  if (cut.one_way || std::ranges::count(cut.sides, 0) || cut.ends - cut.begins < 3 * scenario.limit) return {};
  std::vector<int> first, second;  // the first has rank 0
  for (int rank = 0; rank < scenario.size(); ++rank) (ever_cut(scenario, 0, rank) ? second : first).push_back(rank);
  const std::vector<int>& winners = first.size() >= second.size() ? first : second;
  for (int rank = 0; rank < scenario.size(); ++rank) {
    const History::Rank& one = history.ranks[rank];
    if (std::ranges::binary_search(winners, rank) ? !one.working || one.members != winners : one.working)
      return text("rank ", rank, " is on the wrong side of the partition");
  }
  return {};
}

}  // namespace

std::string violation(const Scenario& scenario, const History& history) {
  for (const std::string& what :
       {one_descendant(history), reachable_ranks_stay(scenario, history), short_outages_cost_a_pause(scenario, history),
        every_wait_ends(scenario, history), the_majority_goes_on(scenario, history)})
    if (!what.empty()) return what;
  return {};
}

}  // namespace simulation
