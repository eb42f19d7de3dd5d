#include "lib/transport/verbs/ports/report.h"

#include "lib/base/error.h"
#include "lib/transport/verbs/ports/locked_memory.h"
#include "lib/transport/verbs/ports/rails.h"

namespace tutti::core {
namespace {

std::string ports_text(ibv_device* entry) {
  std::string lines;
  try {
    const verbs::Device device(entry);
    const int node = Machine::here().node_of(Machine::next_to(entry->ibdev_path));
    const int ports = device.attributes().phys_port_cnt;
    for (int number = 1; number <= ports; ++number) {
      const verbs::Port port = device.port(number);
      lines += text(entry->name, ":", number, ": ", name(port.state()), ", ", name(port.link_layer()), ", ",
                    port.megabits_per_second() / 1000.0, " Gb/s, MTU ", port.mtu(),
                    port.lid() ? text(", LID ", port.lid()) : "", node >= 0 ? text(", NUMA node ", node) : "", "\n");
      for (const verbs::Gid& gid : device.gids(number)) lines += text("  ", gid.text(), "\n");
    }
  } catch (const verbs::Error& error) {
    lines += text(entry->name, ": ", error.what(), "\n");
  }
  return lines;
}

std::string choice_text(const Survey& survey) {
  if (survey.usable.empty()) return text("PROBLEM: ", survey.complaint(), "\n");
  const char* reason = survey.usable.front().named ? "named by TUTTI_VERBS_DEVICE"
                       : survey.usable.size() == 1 ? "the only usable port"
                                                   : "the nearest of the fastest ports";
  std::string lines;
  for (const Rail& rail : choose_rails(survey.usable, survey.usable, true))
    lines += text("with a peer like this host: ", rail.local.name(), ", ", rail.path.source.text(), ", MTU ",
                  rail.path.mtu, " (", reason, ")\n");
  for (const std::string& problem : survey.problems) lines += text("not used: ", problem, "\n");
  return lines;
}

}  // namespace

std::string verbs_report(const VerbsSettings& settings) {
  std::string lines;
  try {
    const verbs::DeviceList devices;
    for (ibv_device* entry : devices) lines += ports_text(entry);
    lines += choice_text(survey_ports(devices, settings, 0));
  } catch (const std::runtime_error& error) {
    lines += text("PROBLEM: ", error.what(), "\n");
  }
  const LockedMemory locked = LockedMemory::now();
  if (!locked.limit) return lines + "locked memory: unlimited\n";
  return lines + text("locked memory: buffers that do not fit are copied; ", locked.advice(), "\n");
}

}  // namespace tutti::core
