// Where ranks meet, and by what key. Without a secret or a key from the launcher, that is a Unix socket, which admits
// only this user, if the job is on one host, and else TCP with the user's key file.
#pragma once

#include "lib/bootstrap/launcher.h"
#include "lib/bootstrap/rendezvous.h"

namespace tutti::core {

// At a job's start.
void choose_place(RendezvousConfig& config, const Launch& launch);

// Where newcomers look for a running job.
struct JoinPlace {
  std::vector<std::string> hosts;
  uint16_t port = 0;

  // "host:port", or several with commas.
  static JoinPlace parse(const std::string& list);
  bool on_loopback() const;
};
void choose_place(RendezvousConfig& config, const JoinPlace& place);

}  // namespace tutti::core
