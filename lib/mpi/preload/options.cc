#include "lib/mpi/preload/options.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "lib/settings/values.h"

namespace tutti::preload {
namespace {

std::string_view variable(const char* name) {
  const char* given = std::getenv(name);
  return core::unquote(given ? given : "");
}

Seconds time_in(const char* name) { return core::parse_duration(variable(name)).value_or(core::kForever); }

bool reports_to_file() { return !variable("TUTTI_REPORT").empty() && !core::parse_switch(variable("TUTTI_REPORT")); }

// Any form of a call stands for all its forms.
std::string read_passed_calls() {
  const std::string_view list = variable("TUTTI_MPI_PASS");
  for (const std::string_view item : core::split(list, ',')) {
    std::string name = core::lower(core::unquote(item));
    if (name.starts_with("mpi_")) name.erase(0, 4);
    if (name.ends_with("_c")) name.resize(name.size() - 2);
    if (name.ends_with("_init")) name.resize(name.size() - 5);
    if (name.starts_with('i')) name.erase(0, 1);
    const auto* kind = std::ranges::find(kKindNames, name == "broadcast" ? "bcast" : name);
    if (name != "all" && kind == kKindNames.end())
      return "TUTTI_MPI_PASS is \"" + std::string(list) + "\"; it must be all, or collectives such as bcast,gatherv" +
             core::hidden_cause(list);
    options.passed |= name == "all" ? ~0U : 1U << (kind - kKindNames.begin());
  }
  return "";
}

}  // namespace

std::string read_options() {
  const std::string level = core::lower(variable("TUTTI_LOG"));
  options.warns = level != "error";
  options.summarizes = level == "info" || level == "debug";
  options.reports = reports_to_file() || core::parse_switch(variable("TUTTI_REPORT")).value_or(false);
  options.host_buffers = core::parse_switch(variable("TUTTI_MPI_HOST_BUFFERS")).value_or(false);
  options.has_timeout = !variable("TUTTI_TIMEOUT").empty();
  options.patience = std::min({options.patience, time_in("TUTTI_STALL_WARNING"), time_in("TUTTI_TIMEOUT")});
  return read_passed_calls();
}

std::string report_path() {
  std::error_code ignored;
  return reports_to_file() ? std::filesystem::absolute(variable("TUTTI_REPORT"), ignored).string() : "";
}

}  // namespace tutti::preload
