#include "lib/bootstrap/profile.h"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <thread>

#include "lib/bootstrap/reach.h"
#include "lib/topology/topology.h"

namespace tutti::core {
namespace {

// The lowest other ranks that a rank has found on its machine and its host, or -1.
struct LocalPeers {
  int32_t status, machine = -1, host = -1;
};

LocalPeers find_local_peers(const std::vector<Profile>& profiles, int rank, std::string& why) {
  LocalPeers peers{};
  for (int other = 0; other < std::ssize(profiles) && peers.host < 0; ++other) {
    const bool same_host = profiles[other].host == profiles[rank].host;
    if (other == rank || profiles[other].machine != profiles[rank].machine || (!same_host && peers.machine >= 0))
      continue;
    std::string obstacle;
    const Reach reach = reach_of(profiles[other].public_key, obstacle);
    if (reach != Reach::none && peers.machine < 0) peers.machine = other;
    if (same_host && reach == Reach::user) peers.host = other;
    if (same_host && reach != Reach::user && why.empty()) why = text("rank ", other, ": ", obstacle);
  }
  return peers;
}

}  // namespace

Profile describe_self(const Settings& settings, const Bootstrap& bootstrap, const Key& public_key) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network {};
  stat("/proc/self/ns/net", &network);

  Profile profile{};
  profile.pid = getpid();
  profile.cores = Cores::of_this_thread(short_digest(boot.empty() ? name.data() : boot));
  profile.machine = short_digest(text(profile.cores.kernel, " ", network.st_ino));
  profile.host = short_digest(text(profile.machine, " ", geteuid(), " ", settings.host_id));
  profile.name = fixed<32>(settings.host_id.empty() ? name.data() : settings.host_id);
  profile.public_key = public_key;
  profile.locality = thread_locality();
  profile.own = bootstrap.own_address();
  profile.root = bootstrap.root_address();
  profile.level2_cache = static_cast<uint32_t>(cache_sizes().level2);
  profile.kernel_cores = std::max(1U, std::thread::hardware_concurrency());
  return profile;
}

std::string confirm_local_peers(Rounds& rounds, std::vector<Profile>& profiles, int rank, bool listening) {
  std::map<uint64_t, int> machines, hosts;  // each one's first rank
  for (int member = 0; member < std::ssize(profiles); ++member) {
    machines.emplace(profiles[member].machine, member);
    hosts.emplace(profiles[member].host, member);
  }
  if (machines.size() == profiles.size()) return "";
  LocalPeers mine{};
  std::string why;
  rounds.attempt([&] {
    if (listening) mine = find_local_peers(profiles, rank, why);
  });
  const auto found = rounds.unless_failed(rounds.gather_status(mine));
  // A rank that can dial nobody is alone, even if others can dial it.
  const auto label = [](int member, int lowest) { return lowest < 0 ? ~uint64_t(member) : std::min(member, lowest); };
  std::optional<std::pair<int, int>> parted;
  for (int member = 0; member < std::ssize(profiles); ++member) {
    Profile& profile = profiles[member];
    const int first = hosts[profile.host];
    profile.machine = label(member, found[member].machine);
    profile.host = label(member, found[member].host);
    if (!parted && profile.host != profiles[first].host) parted = {member, first};
  }
  if (!parted || parted->first != rank) return "";
  return text("not using shared memory with ",
              why.empty() ? text("rank ", parted->second, ": no Unix socket joins the two") : why);
}

}  // namespace tutti::core
