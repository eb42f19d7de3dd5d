#include "lib/status/endpoint.h"

#include <sys/socket.h>

#include <cinttypes>
#include <fstream>

#include "lib/base/error.h"

namespace tutti::core {

std::string StatusEndpoint::name() const { return text("tutti-status-", job, "-", rank, "-", size, "-", nonce); }

std::optional<StatusEndpoint> StatusEndpoint::parse(const std::string& name) {
  StatusEndpoint read{};
  const int fields = std::sscanf(name.c_str(), "tutti-status-%" SCNu64 "-%9d-%9d-%" SCNu64, &read.job, &read.rank,
                                 &read.size, &read.nonce);
  return fields == 4 && read.name() == name ? std::optional(read) : std::nullopt;
}

// The state and the parent follow the program's name, which is in parentheses and may hold any character.
std::optional<ProcessFacts> process_facts(int pid) {
  std::string line;
  std::getline(std::ifstream(text("/proc/", pid, "/stat")), line, '\0');
  char state = 0;
  int parent = 0;
  if (std::sscanf(line.c_str() + line.rfind(')') + 1, " %c %d", &state, &parent) != 2) return {};
  return ProcessFacts{parent, state == 'T' || state == 't'};
}

}  // namespace tutti::core
