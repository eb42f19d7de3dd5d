// tutti-status: what a running job is waiting for.
#include <getopt.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "lib/base/error.h"
#include "lib/base/escape.h"
#include "lib/base/names.h"
#include "lib/base/parse.h"
#include "tools/status/stacks.h"
#include "tools/status/summary.h"

using namespace tutti::core;
using namespace tutti::tools;

namespace {

constexpr const char* kUsage = R"(Usage: tutti-status [OPTION]... [PID]
Lists your jobs on this host. With the PID of a rank, or of a launcher above one, shows what that whole job is doing,
and who holds it up.

  -w, --watch[=TIME]   show it again every 2s, or every TIME, until the job ends
  -s, --stacks         add the stacks of the ranks at fault, through eu-stack, gdb or py-spy
  -j, --json           print one line of JSON
  -h, --help
  -V, --version
)";

struct Request {
  std::optional<int> pid;
  std::optional<Duration> watch;
  bool stacks = false, json = false;
};

// A rank belongs to two jobs while a job grows, and then the larger is the newer.
LocalJob job_of(int pid) {
  if (!process_facts(pid)) fail(TUTTI_ERR_ARGUMENT, "there is no process ", pid);
  std::vector<LocalJob> jobs = find_local_jobs();
  std::erase_if(jobs, [&](const LocalJob& job) { return !job.belongs_to(pid); });
  if (jobs.empty())
    fail(TUTTI_ERR_ARGUMENT, "process ", pid,
         " is neither a rank of a job of yours on Tutti, nor above one on this host",
         "; tutti-status with no argument lists the ranks here");
  LocalJob largest = std::ranges::max(jobs, {}, &LocalJob::size);
  const auto shares_a_process = [&](const LocalJob& job) { return largest.belongs_to(job.ranks[0].pid); };
  if (!std::ranges::all_of(jobs, shares_a_process) && !std::ranges::count(largest.ranks, pid, &LocalRank::pid)) {
    std::fputs(as_text(jobs).c_str(), stderr);
    fail(TUTTI_ERR_ARGUMENT, "process ", pid, " is above ", jobs.size(), " jobs; give the PID of one of them");
  }
  return largest;
}

void add_stacks(Summary& summary, const LocalJob& job) {
  constexpr size_t kMostStacks = 4;
  for (const int rank : summary.diagnosis.culprits) {
    if (summary.stacks.size() == kMostStacks) return;
    if (summary.job.ranks[rank].state == RankState::exited) continue;
    const auto here = std::ranges::find(job.ranks, rank, [](const LocalRank& local) { return local.endpoint.rank; });
    summary.stacks[rank] = here != job.ranks.end()
                               ? stack_of(here->pid)
                               : text("On its host, run: tutti-status --stacks ", summary.job.processes[rank].pid);
  }
}

void show(const Request& request, const std::string& lines) {
  if (request.watch && !request.json) std::fputs(isatty(STDOUT_FILENO) ? "\033[H\033[2J" : "\n", stdout);
  if (std::fputs(lines.c_str(), stdout) < 0 || std::fflush(stdout) != 0) fail_system("write");
  if (request.watch) std::this_thread::sleep_for(*request.watch);
}

void show_jobs(const Request& request) {
  do show(request, request.json ? as_json(find_local_jobs()) : as_text(find_local_jobs()));
  while (request.watch);
}

// False once it has no rank here.
bool find_again(LocalJob& job) {
  for (LocalJob& other : find_local_jobs())
    if (other.ranks[0].endpoint.job == job.ranks[0].endpoint.job) return job = std::move(other), true;
  return false;
}

void show_job(const Request& request) {
  LocalJob job = job_of(*request.pid);
  std::optional<JobStatus> earlier;
  do {
    try {
      Summary summary(ask(job), earlier ? &*earlier : nullptr);
      if (request.stacks) add_stacks(summary, job);
      show(request, request.json ? as_json(summary) : as_text(summary));
      earlier = std::move(summary.job);
    } catch (const Error&) {  // the rank that was asked may just have ended
      if (const size_t before = job.ranks.size(); !earlier || (find_again(job) && job.ranks.size() == before)) throw;
    }
  } while (request.watch && find_again(job));
}

}  // namespace

int main(int argc, char** argv) try {
  static const option kLong[] = {{"watch", optional_argument, nullptr, 'w'},
                                 {"stacks", 0, nullptr, 's'},
                                 {"json", 0, nullptr, 'j'},
                                 {"help", 0, nullptr, 'h'},
                                 {"version", 0, nullptr, 'V'},
                                 {}};
  Request request;
  for (int letter = 0; (letter = getopt_long(argc, argv, "wsjhV", kLong, nullptr)) != -1;) {
    switch (letter) {
      case 'w':
        request.watch = optarg ? parse_duration(optarg) : 2s;
        if (request.watch < 100ms || request.watch > 24h)
          fail(TUTTI_ERR_ARGUMENT, "--watch is \"", optarg, "\"; it must be a time from 100ms to 24h, such as 5s");
        break;
      case 's': request.stacks = true; break;
      case 'j': request.json = true; break;
      case 'h': return std::fputs(kUsage, stdout) < 0;
      case 'V': return std::printf("tutti-status %s\n", version()) < 0;
      default: return std::fputs("Try tutti-status --help.\n", stderr), 2;
    }
  }
  if (argc - optind > 1) fail(TUTTI_ERR_ARGUMENT, "give one PID, and not ", argc - optind);
  if (optind < argc && !(request.pid = parse_integer(argv[optind], 1, INT32_MAX)))
    fail(TUTTI_ERR_ARGUMENT, "\"", argv[optind], "\" is not a PID; tutti-status with no argument lists the ranks here");
  if (request.stacks && !request.pid) fail(TUTTI_ERR_ARGUMENT, "--stacks needs a PID");
  request.pid ? show_job(request) : show_jobs(request);
} catch (const std::exception& error) {
  std::fprintf(stderr, "tutti-status: %s\n", printable(error.what()).c_str());
  return 2;
}
