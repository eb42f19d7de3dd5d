// The one command to run on a new cluster.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <sstream>

#include "bench/median.h"
#include "bench/tool/commands.h"
#include "lib/base/error.h"
#include "tools/machine.h"

namespace tutti::bench {
namespace {

using core::text;

constexpr double kSlow = 2;  // times the median of its kind

struct Report {
  bool prints;
  std::string all{};
  int findings = 0, fallbacks = 0;

  void line(const std::string& what) {
    all += what + "\n";
    if (prints) std::puts(what.c_str()), std::fflush(stdout);
  }
  void finding(const std::string& what) { ++findings, line("SLOW: " + what); }
};

std::string rounded(double value) { return text(std::round(value * 100) / 100); }

void validate_all(Communicator& comm, Options options, Report& report) {
  for (const std::string& name : Workload::names()) {
    for (const Memory memory : {Memory::plain, Memory::alloc}) {
      options.memory = memory;
      for (const size_t bytes : {8, 40000, 1 << 22}) {
        const size_t part =
            name.starts_with("allr") || name == "broadcast" ? bytes : std::max<size_t>(8, bytes / comm.size() / 8 * 8);
        Workload(comm, options, name, part).validate();
      }
    }
    report.line("ok   " + name);
  }
}

// A line for each higher rank: its number, 1 if the path is a fallback, and the path. Every pair is linked first.
std::string own_paths(Communicator& comm) {
  std::array<char, 1> sent{}, received{};
  for (int distance = 1; distance <= comm.size() / 2; ++distance) {
    Request sending = comm.start_send(sent, (comm.rank() + distance) % comm.size());
    comm.recv(received, (comm.rank() + comm.size() - distance) % comm.size());
    sending.wait();
  }
  std::string lines;
  for (int peer = comm.rank() + 1; peer < comm.size(); ++peer) {
    std::array<char, 2048> path{};
    int fallback = 0;
    detail::check(tutti_path(comm.get(), peer, path.data(), path.size(), &fallback));
    lines += text(peer, " ", fallback, " ", path.data(), "\n");
  }
  return lines;
}

// The file gets every pair, and the screen their counts and the first few fallbacks.
void report_paths(Communicator& comm, const std::vector<std::string>& names, Report& report) {
  constexpr int kFallbacksShown = 10;
  const std::string mine = own_paths(comm);
  std::vector<size_t> lengths(comm.size());
  const std::array length{mine.size()};
  comm.allgather(length, lengths);
  std::string all(comm.rank() ? 0 : std::accumulate(lengths.begin(), lengths.end(), size_t{0}), 0);
  comm.gather(std::as_bytes(std::span(mine)), std::as_writable_bytes(std::span(all)), {lengths}, 0);
  if (comm.rank() != 0) return;

  std::istringstream lines(all);
  std::map<std::string, int> pairs;  // by transport
  for (int rank = 0; rank < comm.size(); ++rank) {
    for (int left = comm.size() - rank - 1; left > 0; --left) {
      int peer = 0, fallback = 0;
      std::string path;
      std::getline(lines >> peer >> fallback >> std::ws, path);
      ++pairs[path.substr(0, path.find_first_of(",."))];
      const std::string line =
          text(fallback ? "FALLBACK: " : "     ", names[rank], " reaches ", names[peer], " by ", path);
      if (fallback && report.fallbacks++ < kFallbacksShown)
        report.line(line);
      else
        report.all += line + "\n";
    }
  }
  for (const auto& [transport, count] : pairs) report.line(text("paths: ", count, " pairs use ", transport));
}

struct Link {
  int32_t from, to;
  std::array<char, 8> transport;
  double latency, bandwidth;
};

// Pairs of ranks whose numbers differ in one bit: every rank, in log p rounds. Each figure is the best of three.
std::vector<Link> measure_links(Communicator& comm, const Options& options) {
  constexpr size_t kBytes = 1 << 20;
  const Storage storage(kBytes, options.memory);
  std::vector<Link> all;
  for (int bit = 1; bit < comm.size(); bit *= 2) {
    std::array mine{Link{comm.rank(), comm.rank() ^ bit, {}, 1e9, 0}};
    Link& link = mine[0];
    for (int attempt = 0; attempt < 3 && link.to < comm.size(); ++attempt) {
      std::string_view(tutti_transport(comm.get(), link.to)).copy(link.transport.data(), link.transport.size() - 1);
      link.latency = std::min(link.latency, ping_pong(comm, link.to, storage.data(), 8, 100));
      link.bandwidth = std::max(link.bandwidth, kBytes / stream(comm, link.to, storage.data(), kBytes, 8));
    }
    std::vector<Link> round(comm.size());
    comm.allgather(std::as_bytes(std::span(mine)), std::as_writable_bytes(std::span(round)));
    std::ranges::copy_if(round, std::back_inserter(all),
                         [&](const Link& one) { return one.from < one.to && one.to < comm.size(); });
  }
  return all;
}

void judge_links(const std::vector<Link>& links, const std::vector<std::string>& names, Report& report) {
  std::map<std::string, std::array<std::vector<double>, 2>> kinds;
  for (const Link& link : links) {
    kinds[link.transport.data()][0].push_back(link.latency);
    kinds[link.transport.data()][1].push_back(link.bandwidth);
  }
  for (const auto& [kind, figures] : kinds) {
    std::vector<double> inverse = figures[1];
    for (double& one : inverse) one = 1 / one;
    const double latency = median(figures[0]), bandwidth = 1 / median(inverse);
    report.line(text(kind, ": ", figures[0].size(), " links, median ", rounded(latency * 1e6), " us and ",
                     rounded(bandwidth / 1e9), " GB/s"));
    for (const Link& link : links) {
      if (link.transport.data() != kind) continue;
      const std::string line = text("the ", kind, " link from ", names[link.from], " to ", names[link.to], ": ",
                                    rounded(link.latency * 1e6), " us, ", rounded(link.bandwidth / 1e9), " GB/s");
      if (link.latency > 2 * kSlow * latency || link.bandwidth * kSlow < bandwidth)
        report.finding(line);
      else
        report.all += "     " + line + "\n";
    }
  }
}

// By a sum over its own memory, which involves no link.
void judge_ranks(Communicator& comm, const std::vector<std::string>& names, Report& report) {
  std::vector<float> data(1 << 22, 1);
  comm.barrier();
  const double start = now();
  int passes = 0;
  for (; now() - start < 0.3; ++passes) {
    for (float& value : data) value += 1;
    asm volatile("" : : "r"(data.data()) : "memory");
  }
  const std::array mine{(now() - start) / passes};
  std::vector<double> all(comm.size());
  comm.allgather(mine, all);
  const double usual = median(all);
  report.line(text("ranks: median ", rounded(static_cast<double>(data.size() * sizeof(float)) / usual / 1e9),
                   " GB/s over their own memory"));
  for (int rank = 0; rank < comm.size(); ++rank)
    if (all[rank] > kSlow * usual)
      report.finding(text(names[rank], " computes ", rounded(all[rank] / usual), " times slower than the median"));
}

}  // namespace

void check(Communicator& comm, const Options& options) {
  NewFile file(comm, options.output.empty() ? "tutti-check.txt" : options.output);
  constexpr size_t kName = 64;
  std::array<char, kName> host{};
  gethostname(host.data(), host.size() - 1);
  std::vector<char> hosts(kName * comm.size());
  comm.allgather(host, hosts);
  std::vector<std::string> names(comm.size());
  for (int rank = 0; rank < comm.size(); ++rank) names[rank] = text("rank ", rank, " (", &hosts[rank * kName], ")");

  Report report{comm.rank() == 0};
  report.line(text("Tutti ", tutti_version(), ": ", comm.size(), " ranks over ", transports(comm)));
  const auto finish = [&] {
    file.finish(comm.rank() ? "" : report.all + "\nRank 0's machine\n" + tools::describe_machine());
  };
  try {
    validate_all(comm, options, report);
    judge_links(measure_links(comm, options), names, report);
    judge_ranks(comm, names, report);
    report_paths(comm, names, report);
  } catch (const std::exception& error) {
    report.all += text("FAILED: ", error.what(), "\n");
    finish();
    throw;
  }
  if (report.fallbacks) report.line(text(report.fallbacks, " pairs are not on their best path."));
  report.line(report.findings ? text("Every result is right; ", report.findings, " links or ranks are slow.")
                              : "Every result is right, and nothing stands out as slow.");
  finish();
}

}  // namespace tutti::bench
