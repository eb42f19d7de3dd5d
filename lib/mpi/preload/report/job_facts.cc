#include "lib/mpi/preload/report/job_facts.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <set>

#include "lib/base/batch_job.h"
#include "lib/base/parse.h"
#include "lib/mpi/preload/abi/host.h"

namespace tutti::preload {
namespace {

std::vector<std::string> gather_hosts() {
  using Name = std::array<char, 65>;
  Name own{};
  gethostname(own.data(), own.size() - 1);
  std::vector<Name> all(host.rank == 0 ? host.size : 0);
  host.Gather(&own, int{sizeof own}, host.byte, all.data(), int{sizeof own}, host.byte, 0, host.world);
  std::vector<std::string> hosts;
  std::set<std::string> seen;
  for (const Name& name : all)
    if (seen.insert(name.data()).second) hosts.emplace_back(name.data());
  return hosts;
}

// Those of this host's interfaces whose addresses a TCP path names, as "10.0.0.1:4000" or "[::1]:4000".
std::string interfaces_in(const std::string& path) {
  std::set<std::string> names;
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return "";
  for (const ifaddrs* one = all; one; one = one->ifa_next) {
    std::array<char, NI_MAXHOST> address{};
    if (!one->ifa_addr ||
        getnameinfo(one->ifa_addr, sizeof(sockaddr_in6), address.data(), address.size(), nullptr, 0, NI_NUMERICHOST))
      continue;
    const std::string number = address.data();
    if (path.find(one->ifa_addr->sa_family == AF_INET ? " " + number + ":" : "[" + number + "]") != std::string::npos)
      names.insert(one->ifa_name);
  }
  freeifaddrs(all);
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ",") + name;
  return list;
}

// Only a link that has been made has more than its transport to tell: "verbs, mlx5_0:1 ...".
void find_network(tutti_comm* context, JobFacts& facts) {
  facts.transport = tutti_transport(context, host.size - 1);
  std::array<char, 1024> path{};
  for (int peer = 1; peer < host.size && facts.interface.empty(); ++peer) {
    if (tutti_transport(context, peer) == std::string_view("shm") ||
        tutti_path(context, peer, path.data(), path.size(), nullptr) != TUTTI_OK)
      continue;
    facts.transport = tutti_transport(context, peer);
    facts.network = path.data();
    if (const auto words = core::split(facts.network, ' '); words.size() > 1)
      facts.interface = facts.transport == "tcp" ? interfaces_in(facts.network) : std::string(words[1]);
  }
}

}  // namespace

JobFacts gather_job_facts(tutti_comm* context) {
  JobFacts facts{program_invocation_name, core::batch_job_id(), gather_hosts()};
  if (context && host.rank == 0) find_network(context, facts);
  return facts;
}

}  // namespace tutti::preload
