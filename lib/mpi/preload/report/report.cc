#include "lib/mpi/preload/report/report.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>

#include "lib/base/escape.h"
#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/report/interim.h"

namespace tutti::preload {
namespace {

using Waits = std::map<int, std::map<int, double>>;  // by who waited, and for whom

std::chrono::steady_clock::time_point run_start;
std::string& report_file = *new std::string;  // fixed at the start, as the program may change its folder
JobFacts& job_facts = *new JobFacts;

std::vector<Total> gather_totals() {
  const std::vector<Total> own = own_totals();
  const int bytes = static_cast<int>(own.size() * sizeof(Total));
  std::vector<int> sizes(host.size), starts(host.size);
  host.Gather(&bytes, int{sizeof bytes}, host.byte, sizes.data(), int{sizeof bytes}, host.byte, 0, host.world);
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
  std::vector<Total> all((starts.back() + sizes.back()) / sizeof(Total));
  host.Gatherv(own.data(), bytes, host.byte, all.data(), sizes.data(), starts.data(), host.byte, 0, host.world);
  return all;
}

// A rank that was waited for is not to blame for as long as it was itself waiting, for the next one down the chain.
void trace_blame(const Waits& waits, std::vector<int> chain, double seconds, std::map<int, double>& blame) {
  constexpr size_t kLongestChain = 32;
  while (seconds > 0) {
    const int suspect = chain.back();
    std::pair<int, double> cause{-1, 0};
    if (const auto own = waits.find(suspect); own != waits.end() && chain.size() < kLongestChain)
      for (const auto& [peer, waited] : own->second)
        if (waited > cause.second && !std::ranges::count(chain, peer)) cause = {peer, waited};
    const double handed_on = std::min(seconds, cause.second);
    blame[suspect] += seconds - handed_on;
    seconds = handed_on;
    chain.push_back(cause.first);
  }
}

std::vector<std::pair<int, double>> worst_first(const std::map<int, double>& blame, int ranks) {
  std::vector<std::pair<int, double>> late;
  for (const auto& [rank, seconds] : blame)
    if (seconds > 0) late.emplace_back(rank, seconds / ranks);
  std::ranges::stable_sort(late, std::greater{}, &std::pair<int, double>::second);
  return late;
}

void add(Spent& spent, const Total& total, int ranks) {
  spent.calls += static_cast<double>(total.calls) / ranks;
  spent.bytes += static_cast<double>(total.bytes) / ranks;
  (total.peer < 0 ? spent.seconds : spent.waiting) += total.seconds / ranks;
}

Report add_up(const std::vector<Total>& totals, Ending ending) {
  const auto ranks = static_cast<int>(std::ranges::count(totals, Total::kOthers, &Total::peer));
  Report report{job_facts, host.size, ranks, Seconds(std::chrono::steady_clock::now() - run_start).count(), ending};
  std::map<Category, std::pair<Spent, Waits>> lines;
  for (const Total& total : totals) {
    if (total.peer == Total::kSaved) {
      report.saved_bytes += total.bytes;
      continue;
    }
    if (total.peer == Total::kOthers) {
      add(report.messages, total, ranks);
      report.network_bytes += total.bytes;
      continue;
    }
    auto& [spent, waits] = lines[total.category];
    add(spent, total, ranks);
    add(report.all, total, ranks);
    if (total.category.reason != Reason::none) add(report.passed, total, ranks);
    if (total.peer >= 0) waits[total.rank][total.peer] = total.seconds;
  }
  std::map<int, double> all_blame;
  for (auto& [category, line] : lines) {
    auto& [spent, waits] = line;
    std::map<int, double> blame;
    for (const auto& [rank, peers] : waits)
      for (const auto& [peer, seconds] : peers) trace_blame(waits, {rank, peer}, seconds, blame);
    for (const auto& [rank, seconds] : blame) all_blame[rank] += seconds;
    spent.late = worst_first(blame, ranks);
    report.lines.emplace_back(category, spent);
  }
  report.all.late = worst_first(all_blame, ranks);
  std::ranges::stable_sort(report.lines, std::greater{}, [](const auto& line) { return line.second.seconds; });
  return report;
}

// Gives why it could not. Only an earlier report is replaced, and by one write that covers it, so that a job which is
// killed meanwhile leaves the one or the other.
std::string write_report(const std::string& json) {
  std::error_code absent;
  const bool plain = std::filesystem::is_regular_file(report_file, absent);
  const size_t earlier = plain ? std::filesystem::file_size(report_file, absent) : 0;
  std::string start(kJsonStart.size(), 0);
  if (earlier && (!std::ifstream(report_file).read(start.data(), kJsonStart.size()) || start != kJsonStart))
    return "it exists, and is not a report";
  const std::string padded = json + std::string(std::max(earlier, json.size()) - json.size(), ' ');
  const int file = open(report_file.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  size_t done = 0;
  for (ssize_t more = 0; file >= 0 && done < padded.size(); done += more)
    if ((more = write(file, padded.data() + done, padded.size() - done)) < 0) break;
  const bool written = done == padded.size() && (!earlier || ftruncate(file, static_cast<off_t>(json.size())) == 0);
  return file >= 0 && close(file) == 0 && written ? "" : std::strerror(errno);
}

}  // namespace

void begin_report(tutti_comm* context) {
  report_file = report_path();
  job_facts = gather_job_facts(context);
  for (int peer = 0; context && peer < host.size; ++peer)
    if (const std::string_view transport = tutti_transport(context, peer); transport != "shm" && transport != "self") {
      count_network_bytes(context);
      break;
    }
  run_start = std::chrono::steady_clock::now();
}

bool report_goes_to_plain_file() {
  std::error_code ignored;
  const auto status = std::filesystem::status(report_file, ignored);
  return !report_file.empty() && !report_file.starts_with("/dev/") && (!exists(status) || is_regular_file(status));
}

// Not through stdio, whose lock a thread may hold while it is in a signal's handler.
void publish_report(const std::vector<Total>& totals, Ending ending, bool may_print) {
  const Report report = add_up(totals, ending);
  const std::string trouble = report_file.empty() ? "" : write_report(as_json(report));
  if (!may_print || (!report_file.empty() && trouble.empty())) return;
  std::string lines = as_text(report);
  if (!trouble.empty() && options.warns)
    lines.insert(
        0, "tutti[0]: warning: cannot write the report to " + core::printable(report_file) + ": " + trouble + "\n");
  [[maybe_unused]] const auto written = write(STDERR_FILENO, lines.data(), lines.size());
}

void deliver_report() {
  const std::vector<Total> totals = gather_totals();
  stop_interim_reports();
  if (host.rank == 0) publish_report(totals, Ending::finalize, true);
}

}  // namespace tutti::preload
