#include "lib/mpi/preload/start/options.h"

#include <tutti/tutti.h>

#include <algorithm>
#include <climits>
#include <filesystem>

#include "lib/base/parse.h"

namespace tutti::preload {
namespace {

// A bad value counts as none, and tutti_init will refuse it.
std::string setting(const char* name) {
  std::array<char, PATH_MAX> value{};
  tutti_setting(name, value.data(), value.size());
  return value.data();
}

Seconds time_in(const char* name) {
  const std::string milliseconds = setting(name);
  return milliseconds.empty() ? Seconds::max() : std::chrono::milliseconds(std::stoll(milliseconds));
}

// Any form of a call stands for all its forms.
std::string read_passed_calls() {
  const std::string list = setting("TUTTI_MPI_PASS");
  for (const std::string_view item : core::split(list, ',')) {
    std::string name = core::lower(core::unquote(item));
    if (name.starts_with("mpi_")) name.erase(0, 4);
    if (name.ends_with("_c")) name.resize(name.size() - 2);
    if (name.ends_with("_init")) name.resize(name.size() - 5);
    if (name.starts_with('i')) name.erase(0, 1);
    const auto* kind = std::ranges::find(kKindNames, name == "broadcast" ? "bcast" : name);
    if (name != "all" && kind == kKindNames.end())
      return "TUTTI_MPI_PASS is \"" + list + "\"; it must be all, or collectives such as bcast,gatherv" +
             core::hidden_cause(list);
    options.passed |= name == "all" ? ~0U : 1U << (kind - kKindNames.begin());
  }
  return "";
}

}  // namespace

std::string default_settings() {
  std::string settings;
  if (setting("TUTTI_KEEPALIVE").empty()) settings += "TUTTI_KEEPALIVE=off;";  // MPI waits out any outage
  return settings;
}

std::string read_options() {
  const std::string level = setting("TUTTI_LOG"), report = setting("TUTTI_REPORT");
  options.warns = level != "error";
  options.summarizes = level == "info" || level == "debug";
  options.reports = !report.empty() && report != "0";
  options.host_buffers = setting("TUTTI_MPI_HOST_BUFFERS") == "1";
  options.has_timeout = !setting("TUTTI_TIMEOUT").empty();
  options.roll_call_time = std::min({options.roll_call_time, time_in("TUTTI_STALL_WARNING"), time_in("TUTTI_TIMEOUT")});
  return read_passed_calls();
}

std::string report_path() {
  std::error_code ignored;
  const std::string report = setting("TUTTI_REPORT");
  return report.empty() || report == "0" || report == "1" ? "" : std::filesystem::absolute(report, ignored).string();
}

}  // namespace tutti::preload
