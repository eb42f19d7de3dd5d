#include "tools/machine.h"

#include <sys/resource.h>
#include <unistd.h>

#include "lib/base/escape.h"
#include "lib/memory/arena.h"
#include "lib/net/interfaces.h"
#include "lib/reduce/kernels.h"
#include "lib/settings/site_file.h"
#include "lib/settings/tuning.h"
#include "lib/topology/machine.h"
#include "lib/transport/verbs/ports/report.h"
#include "tools/gpus.h"

namespace tutti::tools {
namespace {

using namespace core;
using namespace std::string_literals;

template <class Probe>
std::string finding(Probe probe, const char* consequence) {
  try {
    return probe();
  } catch (const Error& error) {
    return text("PROBLEM: ", error.what(), consequence);
  }
}

std::string descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return text(
      limit.rlim_cur,
      limit.rlim_cur > 1024 ? "" : "; an alltoall among more than about 300 ranks needs more: raise it with ulimit -n");
}

}  // namespace

std::string describe_machine() {
  const Settings settings = read_settings(environ, "");
  const auto shared_memory = [] { return make_shared_file(1 << 20), std::string("works, and does not use /dev/shm"); };
  const auto address = [&] {
    const std::string with_port =
        Address(settings.interface.empty() ? default_address() : interface_address(settings.interface)).text();
    return with_port.substr(0, with_port.rfind(':')) +
           (settings.interface.empty() ? ", unless a rendezvous shows a better one" : "");
  };
  std::string report =
      text("Version:        ", tutti_version(), "\nVector target:  ", vector_target(),
           "\nTopology:       ", Machine::here().summary(), "; caches ", size_text(cache_sizes().level1), ", ",
           size_text(cache_sizes().level2), ", ", size_text(cache_sizes().last_level),
           "\nShared memory:  ", finding(shared_memory, "; ranks on this host will use the network"),
           "\nTCP address:    ", finding(address, ""), "\nDescriptors:    ", descriptor_limit(), "\n");
  if (!settings.tuning.empty())
    report += "Tuning file:    " + finding([&] { return load_tuning(settings.tuning), "loads"s; }, "") + "\n";
  report += "\n" + verbs_report(settings.verbs) + "\n" + describe_gpus() + "\nSettings";
  report += settings.file.empty() ? text(" (with no file; the site's would be ", default_site_file(), ")\n")
                                  : " (with the file " + printable(settings.file) + ")\n";
  for (const Setting& setting : all_settings()) {
    const auto given = settings.given.find(setting.name);
    const bool set = given != settings.given.end();
    const std::string value = !set                             ? setting.fallback
                              : given->first == "TUTTI_SECRET" ? "(hidden)"
                                                               : given->second.value;
    report += text("  ", setting.name, std::string(28 - std::string_view(setting.name).size(), ' '), printable(value),
                   "  [", set ? printable(given->second.source) : "default", "]\n");
  }
  for (const auto* warnings : {&settings.warnings, &settings.file_warnings})
    for (const std::string& warning : *warnings) report += "  PROBLEM: " + warning + "\n";
  return report;
}

}  // namespace tutti::tools
