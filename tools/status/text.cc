// The status for people. However large the job, it fits a screen.
#include <algorithm>

#include "lib/base/error.h"
#include "lib/base/escape.h"
#include "lib/base/parse.h"
#include "tools/status/summary.h"

namespace tutti::tools {
namespace {

using namespace core;
using Row = std::vector<std::string>;

constexpr size_t kMostRows = 12;

std::string table(const std::vector<Row>& rows, const char* indent = "  ") {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string lines;
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column)
      line += row[column] + std::string(widths[column] + 2 - row[column].size(), ' ');
    lines += text(indent, trim(line), "\n");
  }
  return lines;
}

std::string counted(size_t count, const char* thing) { return text(count, " ", thing, count == 1 ? "" : "s"); }

struct Group {
  std::string state;
  std::vector<int> ranks, awaited;
  int64_t least = INT64_MAX, most = 0;  // milliseconds
  bool has_culprit = false;
};

// Ranks in short waits are as good as running, and each would be in a call of another number.
std::string state_text(const RankRecord& rank) {
  switch (rank.state) {
    case RankState::waiting:
      if (rank.time() < kShortestStall / 4) return "running";
      return (rank.blocked ? "in " : "has started ") + call_text(rank);
    case RankState::waiting_for_gpu: return "waiting for a GPU in " + call_text(rank);
    case RankState::busy: return "held up inside Tutti";
    default: return name_of(rank.state);
  }
}

std::vector<Group> groups_of(const Summary& summary) {
  std::map<std::pair<bool, std::string>, Group> by_state;
  for (const RankRecord& rank : summary.job.ranks) {
    const bool culprit = std::ranges::binary_search(summary.diagnosis.culprits, rank.rank);
    const std::string state = state_text(rank);
    Group& group = by_state[{culprit, state}];
    group.state = state;
    group.has_culprit = culprit;
    group.ranks.push_back(rank.rank);
    if (state == "running") continue;
    group.least = std::min(group.least, rank.milliseconds);
    group.most = std::max(group.most, rank.milliseconds);
    for (const int peer : awaited_ranks(rank)) group.awaited.push_back(peer);
  }
  std::vector<Group> groups;
  groups.reserve(by_state.size());
  for (auto& entry : by_state) groups.push_back(std::move(entry.second));
  std::ranges::sort(groups, {}, [](const Group& group) {
    return std::tuple(!group.has_culprit, -std::ssize(group.ranks), group.ranks[0]);
  });
  return groups;
}

std::string time_range(const Group& group) {
  if (group.most == 0) return "";
  const std::string most = duration_text(group.most * 1ms);
  return group.most - group.least < 1000 ? most : duration_text(group.least * 1ms) + " to " + most;
}

// Those outside the group, as its own ranks only pass the wait on.
std::string awaited_text(const Group& group) {
  std::vector<int> peers = group.awaited;
  std::erase_if(peers, [&](int peer) { return std::ranges::binary_search(group.ranks, peer); });
  std::ranges::sort(peers);
  peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
  return group.awaited.empty() ? "" : "for " + (peers.empty() ? "each other" : ranks_text(peers));
}

std::string ranks_section(const Summary& summary) {
  const std::vector<Group> groups = groups_of(summary);
  std::vector<Row> rows;
  size_t unlisted = 0;
  for (const Group& group : groups) {
    if (rows.size() < kMostRows)
      rows.push_back({ranks_text(group.ranks), group.state, time_range(group), awaited_text(group)});
    else
      unlisted += group.ranks.size();
  }
  return table(rows) + (unlisted ? "  and " + counted(unlisted, "rank") + " in other calls, which --json lists\n" : "");
}

// Of many, those come first that have a culprit, a late rank or healed links.
std::string hosts_section(const Summary& summary) {
  constexpr size_t kMostHosts = 8;
  std::vector<HostSummary> hosts = summary.hosts;
  if (hosts.size() > kMostHosts) {
    std::ranges::stable_sort(hosts, std::greater{}, [&](const HostSummary& host) {
      const auto has = [&](int rank) { return std::ranges::binary_search(host.ranks, rank); };
      return std::tuple(std::ranges::any_of(summary.diagnosis.culprits, has),
                        std::ranges::any_of(summary.late, has, &LateRank::rank), host.links_healed);
    });
    hosts.resize(kMostHosts);
  }
  std::vector<Row> rows;
  for (const HostSummary& host : hosts) {
    rows.push_back({host.name.empty() ? "elsewhere" : printable(host.name), ranks_text(host.ranks)});
    if (host.network.empty()) continue;
    rows.back().insert(rows.back().end(), {printable(host.network), size_text(host.bytes) + " sent",
                                           size_text(static_cast<uint64_t>(host.bytes_per_second)) + "/s",
                                           counted(host.links_healed, "link") + " healed"});
  }
  const size_t unlisted = summary.hosts.size() - hosts.size();
  return table(rows) + (unlisted ? "  and " + counted(unlisted, "more host") + "\n" : "");
}

}  // namespace

std::string as_text(const Summary& summary) {
  const JobStatus& job = summary.job;
  const Diagnosis& found = summary.diagnosis;
  std::string lines = found.sentence() + "\n";
  if (!found.waiting.empty()) lines += "Waiting: " + ranks_text(found.waiting) + "\n";
  lines += text("\n", printable(job.program), job.batch_job.empty() ? "" : ", job " + printable(job.batch_job), ": ",
                counted(job.size(), "rank"), "\n", ranks_section(summary), "\n", counted(summary.hosts.size(), "host"),
                "\n", hosts_section(summary));
  std::vector<Row> late;
  late.reserve(summary.late.size());
  for (const auto& [rank, time] : summary.late) late.push_back({job.describe(rank), duration_text(time) + " in all"});
  if (!late.empty()) lines += "\nMost often late\n" + table(late);
  for (const auto& [rank, stack] : summary.stacks) {
    lines += "\nStack of " + job.describe(rank) + "\n";
    for (const std::string_view line : split(stack, '\n')) lines += "  " + printable(line) + "\n";
  }
  return lines;
}

std::string as_text(const std::vector<LocalJob>& jobs) {
  if (jobs.empty()) return "No job of yours is running on Tutti on this host.\n";
  std::vector<Row> rows{{"PID", "USER", "RANKS", "HERE", "PROGRAM"}};
  for (const LocalJob& job : jobs)
    rows.push_back({text(job.ranks[0].pid), printable(job.user()), text(job.size()), ranks_text(job.rank_numbers()),
                    printable(job.program())});
  return table(rows, "");
}

}  // namespace tutti::tools
