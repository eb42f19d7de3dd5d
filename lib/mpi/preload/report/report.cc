#include "lib/mpi/preload/report/report.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>

#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/start/links.h"

namespace tutti::preload {
namespace {

using Waits = std::map<int, std::map<int, double>>;  // by who waited, and for whom

std::chrono::steady_clock::time_point run_start;
std::string& report_file = *new std::string;  // fixed at the start, as the program may change its folder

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

std::vector<std::pair<int, double>> worst_first(const std::map<int, double>& blame) {
  std::vector<std::pair<int, double>> late;
  for (const auto& [rank, seconds] : blame)
    if (seconds > 0) late.emplace_back(rank, seconds / host.size);
  std::ranges::stable_sort(late, std::greater{}, &std::pair<int, double>::second);
  return late;
}

void add(Spent& spent, const Total& total) {
  spent.calls += static_cast<double>(total.calls) / host.size;
  spent.bytes += static_cast<double>(total.bytes) / host.size;
  (total.peer < 0 ? spent.seconds : spent.waiting) += total.seconds / host.size;
}

Report add_up(const std::vector<Total>& totals, double run_seconds) {
  Report report{host.size, run_seconds, network_text()};
  std::map<Category, std::pair<Spent, Waits>> lines;
  for (const Total& total : totals) {
    auto& [spent, waits] = lines[total.category];
    add(spent, total);
    add(report.all, total);
    if (total.category.reason != Reason::none) add(report.passed, total);
    if (total.peer >= 0) waits[total.rank][total.peer] = total.seconds;
  }
  std::map<int, double> all_blame;
  for (auto& [category, line] : lines) {
    auto& [spent, waits] = line;
    std::map<int, double> blame;
    for (const auto& [rank, peers] : waits)
      for (const auto& [peer, seconds] : peers) trace_blame(waits, {rank, peer}, seconds, blame);
    for (const auto& [rank, seconds] : blame) all_blame[rank] += seconds;
    spent.late = worst_first(blame);
    report.lines.emplace_back(category, spent);
  }
  report.all.late = worst_first(all_blame);
  std::ranges::stable_sort(report.lines, std::greater{}, [](const auto& line) { return line.second.seconds; });
  return report;
}

// Gives why it could not. Only an earlier report is replaced.
std::string write_report(const std::string& json) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(report_file, ignored) && !std::filesystem::is_empty(report_file, ignored)) {
    std::string start(kJsonStart.size(), 0);
    std::ifstream(report_file).read(start.data(), kJsonStart.size());
    if (start != kJsonStart) return "it exists, and is not a report";
  }
  std::ofstream file(report_file);
  file << json;
  file.close();
  return file ? "" : std::strerror(errno);
}

}  // namespace

void begin_report() {
  report_file = report_path();
  run_start = std::chrono::steady_clock::now();
}

void deliver_report() {
  const std::vector<Total> totals = gather_totals();
  if (host.rank != 0) return;
  const Report report = add_up(totals, Seconds(std::chrono::steady_clock::now() - run_start).count());
  if (!report_file.empty()) {
    const std::string trouble = write_report(as_json(report));
    if (trouble.empty()) return;
    warn("cannot write the report to " + report_file + ": " + trouble);
  }
  std::fputs(as_text(report).c_str(), stderr);
}

}  // namespace tutti::preload
