#include "lib/bootstrap/addresses.h"

#include <map>

#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

struct Route {
  IpAddress own, root;
};

}  // namespace

void find_routes(Rounds& rounds, std::vector<Profile>& profiles, const Settings& settings, int rank) {
  constexpr Duration kTimeToAnswer = 3s;
  std::map<uint64_t, int> scouts;
  for (int member = 0; member < std::ssize(profiles); ++member) scouts.emplace(profiles[member].machine, member);
  if (scouts.size() == 1 || std::ranges::any_of(profiles, [](const Profile& one) { return bool(one.own); })) return;
  Descriptor listener;
  AddressList routes{};
  rounds.attempt([&] {
    if (rank == 0 && (listener = listen_anywhere(0))) routes = routes_to(listener, settings.interface);
  });
  routes = rounds.gather(routes)[0];
  Descriptor socket;
  if (rank != 0 && scouts[profiles[rank].machine] == rank) socket = first_to_answer(routes, kTimeToAnswer);
  const auto found = rounds.gather(Route{local_address(socket), remote_address(socket)});
  for (Profile& profile : profiles) {
    profile.own = found[scouts[profile.machine]].own;
    profile.root = found[scouts[profile.machine]].root;
  }
}

IpAddress choose_address(const Settings& settings, const std::vector<Profile>& profiles, int rank) {
  if (!settings.interface.empty()) return interface_address(settings.interface);
  const Profile& mine = profiles[rank];
  if (std::ranges::count(profiles, mine.machine, &Profile::machine) == std::ssize(profiles))
    return mine.own && mine.own.loopback() ? mine.own : loopback_address();
  if (mine.machine != profiles[0].machine && !mine.own.loopback()) return mine.own ? mine.own : default_address();
  // Beside rank 0, take the address by which another machine reached it.
  IpAddress seen;
  for (const Profile& other : profiles)
    if (other.machine != profiles[0].machine && other.root && (!seen || seen.loopback())) seen = other.root;
  return seen ? seen : default_address();
}

}  // namespace tutti::core
