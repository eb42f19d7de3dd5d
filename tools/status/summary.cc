#include "tools/status/summary.h"

#include <algorithm>

namespace tutti::tools {
namespace {

using namespace core;

std::vector<HostSummary> add_up_hosts(const JobStatus& job, const JobStatus* earlier) {
  std::vector<HostSummary> hosts;
  std::map<std::string, size_t> places;
  const RankRecord start;
  for (const RankRecord& rank : job.ranks) {
    const std::string& name = job.processes[rank.rank].host;
    if (places.emplace(name, hosts.size()).second) hosts.push_back({name});
    HostSummary& host = hosts[places[name]];
    host.ranks.push_back(rank.rank);
    host.bytes += rank.network_bytes;
    host.links_healed += rank.links_healed;
    if (host.network.empty()) host.network = rank.network;
    const RankRecord& before = earlier && earlier->size() == job.size() ? earlier->ranks[rank.rank] : start;
    const RankRecord& from = before.network_bytes ? before : start;
    if (rank.age_milliseconds > from.age_milliseconds && rank.network_bytes >= from.network_bytes)
      host.bytes_per_second += 1e3 * static_cast<double>(rank.network_bytes - from.network_bytes) /
                               static_cast<double>(rank.age_milliseconds - from.age_milliseconds);
  }
  return hosts;
}

// A rank is late by the longest that another has waited for it, less all that it has waited itself.
std::vector<LateRank> find_late_ranks(const JobStatus& job) {
  constexpr size_t kMostListed = 5;
  constexpr Duration kLeast = 10ms;
  std::vector<int64_t> longest(job.size());
  for (const RankRecord& rank : job.ranks)
    for (const auto& [peer, microseconds] : rank.waited_for) longest[peer] = std::max(longest[peer], microseconds);
  std::vector<LateRank> late;
  for (const RankRecord& rank : job.ranks)
    if (const Duration time = (longest[rank.rank] - rank.waited_microseconds) * 1us; time >= kLeast)
      late.push_back({rank.rank, time});
  std::ranges::stable_sort(late, std::greater{}, &LateRank::time);
  if (!late.empty()) std::erase_if(late, [worst = late[0].time](const LateRank& one) { return one.time < worst / 5; });
  late.resize(std::min(late.size(), kMostListed));
  return late;
}

}  // namespace

Summary::Summary(JobStatus status, const JobStatus* earlier)
    : job(std::move(status)), diagnosis(diagnose(job)), hosts(add_up_hosts(job, earlier)), late(find_late_ranks(job)) {}

}  // namespace tutti::tools
