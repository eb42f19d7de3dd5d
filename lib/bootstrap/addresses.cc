#include "lib/bootstrap/addresses.h"

#include <map>

#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

struct Route {
  IpAddress own, root;
};

constexpr Duration kTimeToAnswer = 3500ms;  // lets the kernel repeat a lost SYN twice

// Gives the errno with which a connection that is under way fails, or 0.
int await_answer(const Descriptor& socket, Time end) {
  for (pollfd state{socket.get(), POLLOUT}; wait_for({&state, 1}, 50ms), !state.revents;)
    if (awake_time() > end) return ETIMEDOUT;
  return pending_error(socket);
}

void dial_all(const Roster& roster, std::span<const int> ranks) {
  constexpr size_t kAtOnce = 32;
  const auto check = [&](int rank, int code) {
    if (code == EMFILE || code == ENFILE) fail_system("open a socket", code);
    if (code)
      fail(TUTTI_ERR_PEER, roster.describe(roster.rank), " cannot reach ", roster.describe(rank), " at ",
           Address(roster.members[rank].address).text(), " (", system_text(code),
           "); check firewalls and TUTTI_INTERFACE");
  };
  for (std::map<int, Descriptor> sockets; !ranks.empty(); ranks = ranks.subspan(std::exchange(sockets, {}).size())) {
    for (const int rank : ranks.first(std::min(ranks.size(), kAtOnce))) {
      Descriptor socket = dial(Address(roster.members[rank].address));
      check(rank, socket ? 0 : errno);
      sockets.emplace(rank, std::move(socket));
    }
    const Time end = awake_time() + kTimeToAnswer;
    for (const auto& [rank, socket] : sockets) check(rank, await_answer(socket, end));
  }
}

}  // namespace

void find_routes(Rounds& rounds, std::vector<Profile>& profiles, const Settings& settings, int rank) {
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
  if (mine.machine != profiles[0].machine) {
    if (!mine.own.loopback()) return mine.own ? mine.own : default_address();
    // A newcomer has found the job through a rank of its own machine.
    for (const Profile& other : profiles)
      if (other.machine == mine.machine && other.own && !other.own.loopback()) return other.own;
  }
  // Beside rank 0, take the address by which another machine reached it.
  IpAddress seen;
  for (const Profile& other : profiles)
    if (other.machine != profiles[0].machine && other.root && (!seen || seen.loopback())) seen = other.root;
  return seen ? seen : default_address();
}

void try_newcomers_routes(Rounds& rounds, const Roster& roster, int first_newcomer) {
  struct Outcome {
    int32_t status;
  };
  rounds.attempt([&] {
    const bool newcomer = roster.rank >= first_newcomer;
    for (int rank = 0; rank < roster.rank && !newcomer; ++rank)
      if (roster.nearby(rank)) return;  // which dials for this host
    std::vector<int> ranks;
    for (int rank = newcomer ? 0 : first_newcomer; rank < roster.size(); ++rank)
      if (!roster.nearby(rank)) ranks.push_back(rank);
    dial_all(roster, ranks);
  });
  rounds.unless_failed(rounds.gather_status(Outcome{}));
}

}  // namespace tutti::core
