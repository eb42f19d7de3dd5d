// Who the ranks of a job are, and how to reach them.
#pragma once

#include <string>
#include <vector>

#include "lib/base/error.h"
#include "lib/net/crypto.h"
#include "lib/net/socket.h"

namespace tutti::core {

struct Member {
  std::string host_name;
  int pid;
  uint64_t host;  // equal where a Unix socket reaches
  IpAddress address{};
};

struct Listeners {
  Descriptor local, remote;
};

struct Roster {
  int rank = 0;
  Key key{};
  Duration keepalive{};  // the limit on a host's silence, or kForever
  std::vector<Member> members{};
  bool minority = false;  // may shrink to itself

  // The limit, for timers that must be finite.
  Duration silence_scale() const { return keepalive == kForever ? 60s : keepalive; }
  // By then, a host that has fallen silent has been judged.
  Duration longest_silence() const { return 2 * silence_scale() + 10s; }

  int size() const { return static_cast<int>(members.size()); }
  bool nearby(int peer) const { return members[peer].host == members[rank].host; }
  Address local_address(int member) const { return Address(text("tutti-", short_digest(bytes_of(key)), "-", member)); }

  // "rank 3 (node7, pid 4121)"
  std::string describe(int member) const { return text("rank ", member, " (", whereabouts(member), ")"); }
  std::string whereabouts(int member) const { return text(members[member].host_name, ", pid ", members[member].pid); }
};

}  // namespace tutti::core
