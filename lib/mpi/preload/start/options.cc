#include "lib/mpi/preload/start/options.h"

#include <fnmatch.h>
#include <tutti/tutti.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <filesystem>

#include "lib/base/batch_job.h"

namespace tutti::preload {
namespace {

Seconds time_in(const char* name) {
  const std::string milliseconds = setting(name);
  return milliseconds.empty() ? Seconds::max() : std::chrono::milliseconds(std::stoll(milliseconds));
}

}  // namespace

std::string default_settings() {
  std::string settings;
  if (setting("TUTTI_KEEPALIVE").empty()) settings += "TUTTI_KEEPALIVE=off;";  // MPI waits out any outage
  if (setting("TUTTI_ENCRYPT").empty()) settings += "TUTTI_ENCRYPT=0;";        // and sends in clear
  return settings;
}

std::string setting(const char* name) {
  std::array<char, PATH_MAX> value{};
  tutti_setting(name, value.data(), value.size());
  return value.data();
}

// By the name that it was started under, and by its file's.
bool program_is_excluded() {
  std::error_code ignored;
  const std::string list = setting("TUTTI_MPI_EXCLUDE");
  const std::array<std::filesystem::path, 2> names{program_invocation_name,
                                                   std::filesystem::read_symlink("/proc/self/exe", ignored)};
  // A name may have a space, and so an item counts both whole and in words.
  std::string words = list;
  std::ranges::replace_if(
      words, [](char letter) { return letter == ' ' || letter == ';' || letter == ':'; }, ',');
  const std::string both = list + "," + words;
  for (const std::string_view item : core::split(both, ',')) {
    const std::string pattern(core::unquote(item));
    for (const std::filesystem::path& name : names)
      if (fnmatch(pattern.c_str(), (pattern.find('/') == std::string::npos ? name.filename() : name).c_str(), 0) == 0)
        return true;
  }
  return false;
}

void read_options() {
  const std::string level = setting("TUTTI_LOG"), report = setting("TUTTI_REPORT");
  options.warns = level != "error";
  options.summarizes = level == "info" || level == "debug";
  options.reports = !report.empty() && report != "0";
  options.host_buffers = setting("TUTTI_MPI_HOST_BUFFERS") == "1";
  options.has_timeout = !setting("TUTTI_TIMEOUT").empty();
  options.roll_call_time = std::min({options.roll_call_time, time_in("TUTTI_STALL_WARNING"), time_in("TUTTI_TIMEOUT")});
  options.passed = core::parse_mpi_collectives(setting("TUTTI_MPI_PASS")).value_or(0);
}

std::string report_path() {
  std::error_code ignored;
  const std::string report = setting("TUTTI_REPORT");
  return report.empty() || report == "0" || report == "1"
             ? ""
             : std::filesystem::absolute(core::expand_file_name(report), ignored).string();
}

}  // namespace tutti::preload
