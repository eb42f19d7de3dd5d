#include "lib/status/diagnosis.h"

#include <algorithm>
#include <array>

#include "lib/base/error.h"
#include "lib/base/escape.h"

namespace tutti::core {
namespace {

using Ranks = std::vector<int>;
using Edges = std::vector<Ranks>;  // by rank

// In the order of their distance.
Ranks reach(const Edges& edges, Ranks from) {
  std::vector<bool> seen(edges.size());
  for (const int rank : from) seen[rank] = true;
  for (size_t next = 0; next < from.size(); ++next)
    for (const int peer : edges[from[next]])
      if (!seen[peer]) seen[peer] = true, from.push_back(peer);
  return from;
}

Ranks in_order(Ranks ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

template <class Holds>
Ranks those(Ranks ranks, Holds holds) {
  std::erase_if(ranks, [&](int rank) { return !holds(rank); });
  return ranks;
}

// A rank with edges lacks something from one or more of those ranks, and may not know which. An end is a rank that
// could go on by itself, or whose wait cannot be followed.
class WaitGraph {
 public:
  WaitGraph(const JobStatus& job, Duration shortest)
      : job_(job), follow_from_(shortest / 4), edges_(job.size()), waiters_(job.size()), ends_(job.size()) {
    for (const RankRecord& rank : job.ranks) {
      const bool waits = rank.state == RankState::waiting || rank.state == RankState::waiting_for_gpu;
      if (waits && rank.time() >= shortest) stalled_.push_back(rank.rank);
      if (is_waiting(rank.rank)) edges_[rank.rank] = awaited_ranks(rank);
      for (const int peer : edges_[rank.rank]) waiters_[peer].push_back(rank.rank);
    }
    for (int rank = 0; rank < job.size(); ++rank)
      if (is_end(rank)) spread_end(rank);
  }

  Diagnosis diagnose() const {
    const Ranks involved = in_order(reach(edges_, stalled_));
    Diagnosis found{.culprits = find_culprits(involved)};
    found.waiting = those(involved, [&](int rank) { return is_waiting(rank); });
    const Ranks knotted = those(involved, [&](int rank) { return ends_[rank].empty(); });
    const Ranks knot = knotted.empty() ? Ranks() : knot_behind(knotted[0]);
    // Only a rank that is still there can be what ambiguous waits are for.
    const bool may_be_deadlock = found.culprits.size() == 1 && may_have_done_its_part(found.culprits[0], involved);
    const std::string doubt = knot.empty() ? "" : doubt_of_deadlock(knot);
    if (may_be_deadlock && job_.ranks[found.culprits[0]].state == RankState::exited) {
      conclude(found, Diagnosis::Kind::unknown, stalled_[0],
               text(ranks_text(found.waiting), " may be deadlocked; their calls do not show whether they wait for ",
                    job_.describe(found.culprits[0]), ", which has finished or exited"));
      found.culprits.clear();
    } else if (const Ranks lost = in_state(RankState::unreachable); 2 * std::ssize(lost) > job_.size()) {
      found.culprits.clear();
      conclude(
          found, Diagnosis::Kind::unknown, stalled_.empty() ? -1 : stalled_[0],
          "most of the job (" + ranks_text(lost) + ") cannot be reached, so this host may be the one that is cut off");
    } else if (!knot.empty() && doubt.empty()) {
      found.culprits.insert(found.culprits.end(), knot.begin(), knot.end());
      found.culprits = in_order(found.culprits);
      conclude(found, Diagnosis::Kind::deadlock, knot[0], cycle_text(knot));
    } else if (!found.culprits.empty()) {
      const int witness = witness_of(found.culprits[0]);
      conclude(found, Diagnosis::Kind::held_up, witness,
               blame_text(found.culprits, witness) +
                   (may_be_deadlock ? "; if it has already done its part, the others are deadlocked" : ""));
    } else if (!stalled_.empty()) {
      const Ranks ends = those(involved, [&](int rank) { return is_end(rank); });
      conclude(found, Diagnosis::Kind::unknown, stalled_[0],
               "the wait cannot be followed, as " + (knot.empty() ? doubt_of(ends) : doubt));
    }
    return found;
  }

 private:
  Ranks in_state(RankState state) const {
    Ranks ranks;
    for (const RankRecord& rank : job_.ranks)
      if (rank.state == state) ranks.push_back(rank.rank);
    return ranks;
  }
  bool is_waiting(int rank) const {
    return job_.ranks[rank].state == RankState::waiting && job_.ranks[rank].time() >= follow_from_;
  }
  bool is_end(int rank) const { return edges_[rank].empty() || job_.ranks[rank].other_threads; }
  bool is_opaque(int rank) const {
    return (is_waiting(rank) && edges_[rank].empty()) || job_.ranks[rank].state == RankState::polling;
  }

  // Two ends are as many as need be known of a rank, so each edge is taken at most twice.
  void spread_end(int end) {
    for (Ranks open{end}; !open.empty();) {
      const int rank = open.back();
      open.pop_back();
      if (ends_[rank].size() == 2 || std::ranges::count(ends_[rank], end)) continue;
      ends_[rank].push_back(end);
      open.insert(open.end(), waiters_[rank].begin(), waiters_[rank].end());
    }
  }

  Ranks find_culprits(const Ranks& involved) const {
    Ranks culprits;
    for (const RankRecord& rank : job_.ranks)
      if (rank.state == RankState::stopped || rank.state == RankState::unreachable) culprits.push_back(rank.rank);
    for (const int rank : involved) {
      if (ends_[rank].size() == 1 && !edges_[rank].empty()) culprits.push_back(ends_[rank][0]);
      if (edges_[rank].size() == 1 && edges_[edges_[rank][0]].empty() && !is_end(rank))
        culprits.push_back(edges_[rank][0]);
    }
    for (const int rank : stalled_)
      if (job_.ranks[rank].state == RankState::waiting_for_gpu) culprits.push_back(rank);
    return those(in_order(culprits), [&](int rank) { return !is_opaque(rank); });
  }

  // The ranks that this one waits for, and that wait only for each other.
  Ranks knot_behind(int rank) const {
    for (;;) {
      const Ranks ahead = reach(edges_, {rank}), behind = in_order(reach(waiters_, {rank}));
      const Ranks beyond = those(ahead, [&](int other) { return !std::ranges::binary_search(behind, other); });
      if (beyond.empty()) return in_order(ahead);
      rank = beyond.back();
    }
  }

  bool is_matched(int rank, const Awaited& own) const {
    const auto matches = [&](const Awaited& theirs) {
      const Awaited &send = own.role == Awaited::send ? own : theirs, &receive = &send == &own ? theirs : own;
      return theirs.peer == rank && send.role == Awaited::send && receive.role == Awaited::receive &&
             (receive.tag < 0 || receive.tag == send.tag);
    };
    return std::ranges::any_of(job_.ranks[own.peer].awaited, matches);
  }

  // A wait for several messages does not show which have come. True if nobody surely waits for this rank, and a
  // deadlock would explain the waits as well: some of them have unmatched calls to each other.
  bool may_have_done_its_part(int culprit, const Ranks& involved) const {
    const RankState state = job_.ranks[culprit].state;
    if (stalled_.empty() || (state != RankState::computing && state != RankState::exited) ||
        std::ranges::any_of(waiters_[culprit], [&](int rank) { return edges_[rank].size() == 1; }))
      return false;
    Edges unmatched(job_.size());
    for (const int rank : those(involved, [&](int one) { return is_waiting(one); }))
      for (const Awaited& call : job_.ranks[rank].awaited)
        if (call.peer != culprit && !is_matched(rank, call)) unmatched[rank].push_back(call.peer);
    return std::ranges::any_of(waiters_[culprit], [&](int rank) {
      return std::ranges::count(reach(unmatched, in_order(unmatched[rank])), rank) > 0;
    });
  }

  bool has_matching_send(int receiver) const {
    return std::ranges::any_of(job_.ranks[receiver].awaited, [&](const Awaited& call) {
      return call.role == Awaited::receive && is_matched(receiver, call);
    });
  }

  std::string doubt_of_deadlock(const Ranks& knot) const {
    const uint64_t first = job_.ranks[knot[0]].collective;
    if ((first && std::ranges::all_of(knot, [&](int rank) { return job_.ranks[rank].collective == first; })) ||
        std::ranges::any_of(knot, [&](int rank) { return has_matching_send(rank); }))
      return ranks_text(knot) + " are in calls that match; their data may be held up on its way";
    if (!std::ranges::all_of(knot, [&](int rank) { return job_.ranks[rank].blocked; }))
      return ranks_text(knot) + " have started calls that wait for each other, but are not all blocked in them";
    return "";
  }

  std::string doubt_of(const Ranks& ends) const {
    const Ranks opaque = those(ends, [&](int rank) { return is_opaque(rank); });
    if (opaque.empty()) return "the calls do not show which of " + ranks_text(ends) + " they wait for";
    const RankRecord& first = job_.ranks[opaque[0]];
    return (first.call.empty() ? "a loop of tests" : call_text(first)) + " does not show whom it waits for";
  }

  // The rank that has waited longest for this one, or -1.
  int witness_of(int culprit) const {
    if (job_.ranks[culprit].state == RankState::waiting_for_gpu) return culprit;
    const Ranks& near = waiters_[culprit].empty() ? stalled_ : waiters_[culprit];
    return near.empty() ? -1 : std::ranges::max(near, {}, [&](int rank) { return job_.ranks[rank].milliseconds; });
  }

  std::string conduct(const RankRecord& culprit, int witness) const {
    const bool alive = culprit.state <= RankState::waiting_for_gpu;
    if (alive && witness >= 0 && job_.ranks[witness].blamed == culprit.rank && !job_.ranks[witness].reason.empty())
      return printable(job_.ranks[witness].reason);
    switch (culprit.state) {
      case RankState::computing: return "has been computing for " + duration_text(culprit.time());
      case RankState::busy: return "is held up inside Tutti";
      case RankState::unresponsive: return "is not responding: it is stopped, or its host is overloaded";
      case RankState::unreachable: return "cannot be reached: its host does not answer";
      case RankState::stopped: return "is stopped";
      case RankState::removed: return "has been removed from the job";
      case RankState::exited: return "has finished or exited";
      default: return culprit.other_threads ? "is busy in one of its threads" : "is busy with other calls";
    }
  }

  std::string blame_text(const Ranks& culprits, int witness) const {
    const std::string first = job_.describe(culprits[0]) + " " + conduct(job_.ranks[culprits[0]], witness);
    return culprits.size() == 1 ? first
                                : first + "; also at fault: " + ranks_text({culprits.begin() + 1, culprits.end()});
  }

  std::string cycle_text(const Ranks& knot) const {
    constexpr size_t kMostNamed = 4;
    std::string cycle = "deadlock";
    for (size_t index = 0; index < std::min(knot.size(), kMostNamed); ++index)
      cycle += text(index ? "; " : ": ", job_.describe(knot[index]), " waits in ", call_text(job_.ranks[knot[index]]),
                    " for ", ranks_text(edges_[knot[index]]));
    return knot.size() > kMostNamed ? text(cycle, "; and so on, among ", ranks_text(knot)) : cycle;
  }

  void conclude(Diagnosis& found, Diagnosis::Kind kind, int witness, std::string cause) const {
    found.kind = kind;
    found.cause = std::move(cause);
    if (witness < 0) return;
    found.call = call_text(job_.ranks[witness]);
    found.time = job_.ranks[witness].time();
  }

  const JobStatus& job_;
  const Duration follow_from_;  // a rank may notice its own wait a little late
  Ranks stalled_;
  Edges edges_, waiters_, ends_;
};

}  // namespace

const char* name_of(Diagnosis::Kind kind) {
  return std::array{"healthy", "held_up", "deadlock", "unknown"}.at(static_cast<size_t>(kind));
}

std::string Diagnosis::sentence() const {
  if (kind == Kind::healthy) return "no rank is held up";
  return call.empty() ? cause : text(call, " has made no progress for ", duration_text(time), ": ", cause);
}

Diagnosis diagnose(const JobStatus& job, Duration shortest) { return WaitGraph(job, shortest).diagnose(); }

std::string ranks_text(const std::vector<int>& ranks) {
  constexpr int kMostRuns = 6;
  std::string list = ranks.size() == 1 ? "rank " : "ranks ";
  size_t at = 0;
  for (int runs = 0; at < ranks.size() && runs < kMostRuns; ++runs, ++at) {
    const int first = ranks[at];
    while (at + 1 < ranks.size() && ranks[at + 1] == ranks[at] + 1) ++at;
    list += text(runs ? ", " : "", first, ranks[at] == first ? "" : text("-", ranks[at]));
  }
  return at == ranks.size() ? list : text(list, " and ", ranks.size() - at, " more");
}

std::string call_text(const RankRecord& rank) {
  return printable(rank.communicator.empty() ? rank.call : rank.call + " on " + rank.communicator);
}

std::vector<int> awaited_ranks(const RankRecord& rank) {
  Ranks peers(rank.awaited.size());
  std::ranges::transform(rank.awaited, peers.begin(), &Awaited::peer);
  return in_order(peers);
}

}  // namespace tutti::core
