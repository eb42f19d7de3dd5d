#include "lib/bootstrap/invitation.h"

#include <fcntl.h>

#include <mutex>

#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

struct Invitation {
  Key key;
  AddressList routes;  // none if rank 0 could not listen
};

struct Standing {
  std::mutex mutex;
  Descriptor listener;
  Invitation invitation{};
  std::optional<Error> trouble;
  bool written = false, delivered = false;
};

void write_invitation(Standing& standing, const Settings& settings) try {
  standing.listener = listen_anywhere(0);
  if (!standing.listener) fail_system("listen for the other ranks");
  standing.invitation = {random_key(), routes_to(standing.listener, settings.interface)};
} catch (const Error& error) {
  standing.trouble = error;  // the others are in the launcher's barrier, and must be let out
}

}  // namespace

void invite(RendezvousConfig& config, Store& store) {
  static Standing& standing = *new Standing;
  const std::lock_guard lock(standing.mutex);
  Invitation& invitation = standing.invitation;
  if (config.rank == 0 && !std::exchange(standing.written, true)) write_invitation(standing, config.settings);
  if (!standing.delivered) {
    const std::string letter = from_hex(store.broadcast(to_hex(bytes_of(invitation)), config.deadline));
    if (letter.size() != sizeof invitation) fail(TUTTI_ERR_SETTING, "rank 0 runs another version of Tutti");
    letter.copy(reinterpret_cast<char*>(&invitation), sizeof invitation);
    standing.delivered = true;
  }
  if (standing.trouble) throw Error(*standing.trouble);
  if (!invitation.routes[0]) fail(TUTTI_ERR_PEER, "rank 0 cannot start; its own message says why");

  config.key = digest(text(bytes_of(invitation.key), config.settings.secret));
  config.advice = "check firewalls and TUTTI_INTERFACE";
  for (const IpAddress& route : invitation.routes)
    if (route) config.addresses.emplace_back(route);
  if (config.rank == 0)
    config.listener = {"copy a socket", [] { return fcntl(standing.listener.get(), F_DUPFD_CLOEXEC, 0); }};
}

}  // namespace tutti::core
