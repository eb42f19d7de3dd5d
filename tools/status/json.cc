// The status as JSON. Within a version, keys are only added.
#include "lib/base/error.h"
#include "lib/base/escape.h"
#include "tools/status/summary.h"

namespace tutti::tools {
namespace {

using namespace core;
using Members = std::initializer_list<std::pair<const char*, std::string>>;

constexpr const char* kVersion = "1";

std::string object(Members members) {
  std::string all;
  for (const auto& [key, value] : members) all += text(all.empty() ? "" : ", ", json_string(key), ": ", value);
  return "{" + all + "}";
}

template <class Items, class Write>
std::string array(const Items& items, Write write) {
  std::string all;
  for (const auto& item : items) all += (all.empty() ? "" : ", ") + write(item);
  return "[" + all + "]";
}

std::string numbers(const std::vector<int>& ranks) {
  return array(ranks, [](int rank) { return text(rank); });
}
std::string seconds(Duration time) { return text(time / 1s, ".", text(1000 + time / 1ms % 1000).substr(1)); }

std::string rank_json(const JobStatus& job, const RankRecord& rank) {
  const RankProcess& process = job.processes[rank.rank];
  return object({{"rank", text(rank.rank)},
                 {"host", json_string_or_null(process.host)},
                 {"pid", process.pid ? text(process.pid) : "null"},
                 {"state", json_string(name_of(rank.state))},
                 {"seconds", seconds(rank.time())},
                 {"call", json_string_or_null(rank.call)},
                 {"communicator", json_string_or_null(rank.communicator)},
                 {"waits_for", numbers(awaited_ranks(rank))}});
}

std::string host_json(const HostSummary& host) {
  return object({{"name", json_string_or_null(host.name)},
                 {"ranks", numbers(host.ranks)},
                 {"network", json_string_or_null(host.network)},
                 {"bytes_sent", text(host.bytes)},
                 {"bytes_per_second", text(static_cast<uint64_t>(host.bytes_per_second))},
                 {"links_healed", text(host.links_healed)}});
}

}  // namespace

std::string as_json(const Summary& summary) {
  const JobStatus& job = summary.job;
  const auto late = [](const LateRank& one) {
    return object({{"rank", text(one.rank)}, {"seconds", seconds(one.time)}});
  };
  const auto stack = [](const auto& one) {
    return object({{"rank", text(one.first)}, {"text", json_string(one.second)}});
  };
  return object({{"tutti_status", kVersion},
                 {"state", json_string(name_of(summary.diagnosis.kind))},
                 {"verdict", json_string(summary.diagnosis.sentence())},
                 {"culprits", numbers(summary.diagnosis.culprits)},
                 {"waiting", numbers(summary.diagnosis.waiting)},
                 {"seconds", seconds(summary.diagnosis.time)},
                 {"program", json_string(job.program)},
                 {"job", json_string_or_null(job.batch_job)},
                 {"ranks", array(job.ranks, [&](const RankRecord& rank) { return rank_json(job, rank); })},
                 {"hosts", array(summary.hosts, host_json)},
                 {"late_ranks", array(summary.late, late)},
                 {"stacks", array(summary.stacks, stack)}}) +
         "\n";
}

std::string as_json(const std::vector<LocalJob>& jobs) {
  const auto rank = [](const LocalRank& one) {
    return object({{"rank", text(one.endpoint.rank)}, {"pid", text(one.pid)}});
  };
  const auto job = [&](const LocalJob& one) {
    return object({{"program", json_string(one.program())},
                   {"user", json_string(one.user())},
                   {"size", text(one.size())},
                   {"ranks", array(one.ranks, rank)}});
  };
  return object({{"tutti_status", kVersion}, {"jobs", array(jobs, job)}}) + "\n";
}

}  // namespace tutti::tools
