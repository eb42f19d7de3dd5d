#include "tools/status/local_jobs.h"

#include <fcntl.h>
#include <pwd.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <future>
#include <map>

#include "lib/base/error.h"
#include "lib/base/parse.h"
#include "lib/net/socket.h"

namespace tutti::tools {
namespace {

using namespace core;
namespace fs = std::filesystem;
using Endpoints = std::map<std::string, StatusEndpoint>;  // by the target of a descriptor's link

fs::path folder_of(int pid) { return text("/proc/", pid); }

std::string link_at(const fs::path& path) {
  std::error_code ignored;
  return fs::read_symlink(path, ignored);
}

// A process may end while its folder is being read.
template <class Visit>
void each_entry(const fs::path& folder, Visit visit) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator(); entry.increment(error))
    visit(entry->path());
}

// Those of the process's network namespace that are listening.
Endpoints endpoints_beside(int pid) {
  Endpoints endpoints;
  std::ifstream table(folder_of(pid) / "net/unix");
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string_view> columns = split(line, ' ');
    if (columns.size() != 8 || columns[3] != "00010000") continue;
    if (const auto endpoint = StatusEndpoint::parse(std::string(columns[7].substr(1))))
      endpoints.emplace(text("socket:[", columns[6], "]"), *endpoint);
  }
  return endpoints;
}

uid_t owner_of(int pid) {
  struct stat facts {};
  return stat(folder_of(pid).c_str(), &facts) == 0 ? facts.st_uid : -1;
}

// An abstract name holds only in its own network namespace, which a thread enters for the purpose.
Descriptor dial_rank(const LocalRank& rank) {
  const auto dial_there = [&] {
    if (const fs::path network = folder_of(rank.pid) / "ns/net"; link_at(network) != link_at("/proc/self/ns/net")) {
      const Descriptor space([&] { return open(network.c_str(), O_RDONLY | O_CLOEXEC); });
      if (!space || setns(space.get(), CLONE_NEWNET) != 0)
        fail(TUTTI_ERR_RESOURCE, "pid ", rank.pid,
             " is in another network namespace; run tutti-status in its container");
    }
    Descriptor socket = dial(Address(rank.endpoint.name()));
    if (!socket) fail_system(text("reach pid ", rank.pid));
    if (user_at(socket) != owner_of(rank.pid))
      fail(TUTTI_ERR_PEER, "another user has taken the name of pid ", rank.pid);
    return socket;
  };
  return std::async(std::launch::async, dial_there).get();
}

JobStatus ask_rank(const LocalRank& rank) {
  constexpr Duration kAnswerTimeout = 5s;
  constexpr size_t kMostBytes = 256 << 20;
  const Descriptor socket = dial_rank(rank);
  std::string answer;
  std::array<char, 1 << 16> piece{};
  for (const Time began = Clock::now(); Clock::now() - began < kAnswerTimeout && answer.size() < kMostBytes;) {
    const ssize_t bytes = read(socket.get(), piece.data(), piece.size());
    if (bytes == 0 && answer.empty())
      fail(TUTTI_ERR_PEER, "pid ", rank.pid, " has ended, or answers only its own user and root");
    if (bytes == 0) return decode_status(answer);
    if (bytes < 0 && errno != EAGAIN) fail_system(text("read from pid ", rank.pid));
    answer.append(piece.data(), std::max<ssize_t>(bytes, 0));
    pollfd input{socket.get(), POLLIN, 0};
    wait_for({&input, 1}, 100ms);
  }
  fail(TUTTI_ERR_TIMEOUT, "pid ", rank.pid, " has not answered in ", duration_text(kAnswerTimeout), "; is it frozen?");
}

JobStatus all_stopped(const LocalJob& job) {
  constexpr int kMostRanks = 1 << 20;
  if (job.ranks[0].endpoint.rank < 0 || job.ranks.back().endpoint.rank >= job.size() || job.size() > kMostRanks)
    fail(TUTTI_ERR_PEER, "every rank on this host is stopped");
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  JobStatus status{job.program(), "", std::vector<RankProcess>(job.size()), std::vector<RankRecord>(job.size())};
  for (int rank = 0; rank < job.size(); ++rank) status.ranks[rank].rank = rank;
  for (const auto& [pid, endpoint] : job.ranks) {
    status.processes[endpoint.rank] = {host.data(), pid};
    status.ranks[endpoint.rank].state = RankState::stopped;
  }
  return status;
}

}  // namespace

std::vector<int> LocalJob::rank_numbers() const {
  std::vector<int> numbers;
  numbers.reserve(ranks.size());
  for (const LocalRank& rank : ranks) numbers.push_back(rank.endpoint.rank);
  return numbers;
}

std::string LocalJob::program() const {
  std::string name;
  std::getline(std::ifstream(folder_of(ranks[0].pid) / "cmdline"), name, '\0');
  return fs::path(name).filename();
}

std::string LocalJob::user() const {
  const uid_t owner = owner_of(ranks[0].pid);
  const passwd* entry = getpwuid(owner);
  return entry ? entry->pw_name : text(owner);
}

bool LocalJob::belongs_to(int pid) const {
  return std::ranges::any_of(ranks, [&](const LocalRank& rank) {
    int process = rank.pid;
    while (process > 0 && process != pid) process = process_facts(process).value_or(ProcessFacts{}).parent;
    return process == pid;
  });
}

std::vector<LocalJob> find_local_jobs() {
  std::map<std::string, Endpoints> networks;
  std::map<uint64_t, LocalJob> by_id;
  each_entry("/proc", [&](const fs::path& folder) {
    const int pid = static_cast<int>(parse_integer(folder.filename().string(), 1, INT32_MAX).value_or(0));
    const std::string network = pid ? link_at(folder / "ns/net") : "";
    if (network.empty()) return;
    if (!networks.contains(network)) networks[network] = endpoints_beside(pid);
    Endpoints& unclaimed = networks[network];
    if (unclaimed.empty()) return;
    each_entry(folder / "fd", [&](const fs::path& descriptor) {
      if (const auto held = unclaimed.extract(link_at(descriptor)))
        by_id[held.mapped().job].ranks.push_back({pid, held.mapped()});
    });
  });
  std::vector<LocalJob> jobs;
  for (auto& entry : by_id) {
    std::ranges::sort(entry.second.ranks, {}, [](const LocalRank& rank) { return rank.endpoint.rank; });
    jobs.push_back(std::move(entry.second));
  }
  std::ranges::sort(jobs, {}, [](const LocalJob& job) { return job.ranks[0].pid; });
  return jobs;
}

JobStatus ask(const LocalJob& job) {
  for (const LocalRank& rank : job.ranks)
    if (const auto facts = process_facts(rank.pid); facts && !facts->stopped) return ask_rank(rank);
  return all_stopped(job);
}

}  // namespace tutti::tools
