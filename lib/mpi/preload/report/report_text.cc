// The report as a table for people, and as JSON.
#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "lib/base/escape.h"
#include "lib/mpi/preload/report/report.h"

namespace tutti::preload {
namespace {

// The program may have set any locale.
struct Text : std::ostringstream {
  explicit Text(int digits) {
    imbue(std::locale::classic());
    precision(digits);
  }
};

std::string call_name(Category category) {
  std::string name = std::string(category.form == CallForm::nonblocking ? "i" : "") + name_of(category.kind);
  name[0] += 'A' - 'a';
  return "MPI_" + name + (category.form == CallForm::persistent ? "_init" : "");
}

const char* reason_text(Reason reason) {
  constexpr std::array kReasons{"",
                                "Tutti did not start",
                                "TUTTI_MPI_PASS names it",
                                "a neighbourhood collective",
                                "an intercommunicator",
                                "a communicator that Tutti did not see made, or that joins two jobs",
                                "Tutti has no such op for this datatype",
                                "a user op in a reduce-scatter, on long vectors or on many ranks",
                                "arguments that the standard does not allow"};
  return kReasons.at(static_cast<size_t>(reason));
}

uint64_t class_limit(Category category) { return uint64_t{4} << 4 * category.size_class; }

std::string bytes_text(double bytes) {
  constexpr std::array kUnits{" B", " KiB", " MiB", " GiB", " TiB", " PiB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  Text out(3);
  out << bytes << kUnits.at(unit);
  return out.str();
}

std::string time_text(double seconds) {
  Text out(seconds < 999 ? 3 : 7);
  if (seconds == 0 || seconds >= 0.999)
    out << seconds << " s";
  else if (seconds >= 0.999e-3)
    out << seconds * 1e3 << " ms";
  else
    out << seconds * 1e6 << " us";
  return out.str();
}

std::string percent(double part, double whole) {
  Text out(1);
  out << std::fixed << (whole > 0 ? 100 * part / whole : 0) << "%";
  return out.str();
}

// Up to three, each with a tenth of the waiting or more, and at least the worst.
std::string late_text(const Spent& spent) {
  std::string names;
  for (size_t index = 0; index < std::min<size_t>(3, spent.late.size()); ++index)
    if (const auto [rank, seconds] = spent.late[index]; index == 0 || seconds >= spent.waiting / 10)
      names += (index ? ", rank " : "rank ") + std::to_string(rank) + " (" + percent(seconds, spent.waiting) + ")";
  return names;
}

const char* ending_text(Ending ending) {
  return std::array{"", "MPI_Finalize", "MPI_Abort", "exit", "SIGTERM", "SIGXCPU"}.at(static_cast<size_t>(ending));
}

std::string job_text(const JobFacts& job) {
  const std::string hosts = job.hosts.size() == 1 ? job.hosts[0]
                            : job.hosts.size() == 2
                                ? job.hosts[0] + " and " + job.hosts[1]
                                : job.hosts[0] + " and " + std::to_string(job.hosts.size() - 1) + " more hosts";
  return core::printable(job.program + (job.batch_job.empty() ? "" : ", job " + job.batch_job) + ", on " + hosts +
                         (job.transport.empty() ? "" : ", over " + job.transport) +
                         (job.interface.empty() ? "" : " on " + job.interface));
}

void write_spent(std::ostream& out, const Spent& spent) {
  out << "\"calls\": " << spent.calls << ", \"bytes\": " << spent.bytes << ", \"seconds\": " << spent.seconds
      << ", \"waiting_seconds\": " << spent.waiting << ", \"late_ranks\": [";
  for (const char* comma = ""; const auto& [rank, seconds] : spent.late)
    out << std::exchange(comma, ", ") << "{\"rank\": " << rank << ", \"seconds\": " << seconds << "}";
  out << "]";
}

}  // namespace

std::string as_text(const Report& report) {
  Text out(9);
  const Spent &all = report.all, &passed = report.passed;
  const auto share = [&](double seconds) { return percent(seconds, report.run_seconds) + " of the run"; };
  out << "tutti: " << job_text(report.job) << "\n";
  if (report.ending != Ending::finalize)
    out << "tutti: this is the report up to " << ending_text(report.ending) << ", from " << report.counted << " of "
        << report.ranks << " ranks\n";
  out << "tutti: " << report.ranks << (report.ranks == 1 ? " rank" : " ranks") << " ran for "
      << time_text(report.run_seconds) << ", and spent " << time_text(all.seconds)
      << " in collectives: " << share(all.seconds) << "\n"
      << "tutti:   in Tutti, working: " << share(all.seconds - all.waiting - passed.seconds) << "\n"
      << "tutti:   in Tutti, waiting for late ranks: " << share(all.waiting)
      << (all.late.empty() ? "" : ", caused by " + late_text(all)) << "\n"
      << "tutti:   in calls left to MPI: " << share(passed.seconds) << "\n"
      << "tutti: in MPI's point-to-point calls: " << share(report.messages.seconds) << "\n";
  if (!report.job.network.empty())
    out << "tutti: between hosts: " << bytes_text(static_cast<double>(report.network_bytes)) << " in all, over "
        << core::printable(report.job.network) << "\n";
  if (report.saved_bytes)
    out << "tutti: saved by compression: " << bytes_text(static_cast<double>(report.saved_bytes)) << "\n";

  const auto row = [&](const auto& call, const auto& size, const auto& calls, const auto& bytes, const auto& time,
                       const auto& waiting, const std::string& note) {
    out << "tutti: " << std::left << std::setw(30) << call << std::right << std::setw(9) << size << std::setw(11)
        << calls << std::setw(11) << bytes << std::setw(10) << time << std::setw(10) << waiting
        << (note.empty() ? "" : "  ") << note << "\n";
  };
  row("mean for a rank", "up to", "calls", "bytes", "time", "waiting", "for whom, or why left to MPI");
  for (const auto& [category, spent] : report.lines) {
    const bool sized = category.size_class >= 0, handled = category.reason == Reason::none;
    Text calls(spent.calls < 10 ? 2 : 15);
    calls << (spent.calls < 10 ? spent.calls : std::round(spent.calls));
    row(call_name(category), sized ? bytes_text(class_limit(category)) : "-", calls.str(),
        sized ? bytes_text(spent.bytes) : "-", time_text(spent.seconds), handled ? time_text(spent.waiting) : "-",
        handled ? late_text(spent) : std::string("MPI: ") + reason_text(category.reason));
  }
  return out.str();
}

std::string as_json(const Report& report) {
  Text out(12);
  out << kJsonStart << "\n  \"ranks\": " << report.ranks << ",\n  \"run_seconds\": " << report.run_seconds
      << ",\n  \"network\": " << core::json_string_or_null(report.job.network)
      << ",\n  \"program\": " << core::json_string(report.job.program)
      << ",\n  \"job\": " << core::json_string_or_null(report.job.batch_job) << ",\n  \"hosts\": [";
  for (const char* comma = ""; const std::string& name : report.job.hosts)
    out << std::exchange(comma, ", ") << core::json_string(name);
  out << "],\n  \"transport\": " << core::json_string_or_null(report.job.transport)
      << ",\n  \"interface\": " << core::json_string_or_null(report.job.interface)
      << ",\n  \"bytes_between_hosts\": " << report.network_bytes << ",\n  \"bytes_saved\": " << report.saved_bytes
      << ",\n  \"ended_by\": " << core::json_string_or_null(ending_text(report.ending))
      << ",\n  \"ranks_counted\": " << report.counted
      << ",\n  \"point_to_point\": {\"calls\": " << report.messages.calls
      << ", \"seconds\": " << report.messages.seconds << "}";
  out << ",\n  \"all\": {";
  write_spent(out, report.all);
  out << "},\n  \"passed_to_mpi\": {";
  write_spent(out, report.passed);
  out << "},\n  \"collectives\": [";
  for (const char* comma = ""; const auto& [category, spent] : report.lines) {
    out << std::exchange(comma, ",") << "\n    {\"call\": \"" << call_name(category)
        << "\", \"up_to_bytes\": " << (category.size_class < 0 ? "null" : std::to_string(class_limit(category)))
        << ", \"passed_because\": "
        << (category.reason == Reason::none ? "null" : "\"" + std::string(reason_text(category.reason)) + "\"") << ", ";
    write_spent(out, spent);
    out << "}";
  }
  out << "\n  ]\n}\n";
  return out.str();
}

}  // namespace tutti::preload
