// A star of channels around one rank, over TCP or a Unix socket, which carries the rounds of a bootstrap. At a job's
// start its centre is rank 0, and ranks may come in any order. The centre sees who is absent, has come twice or has
// died, and tells the others.
#pragma once

#include "lib/bootstrap/bootstrap.h"
#include "lib/net/channel.h"

namespace tutti::core {

struct RendezvousConfig {
  int rank, size;  // both 0 where newcomers meet a running job
  InitDeadline deadline;
  const Settings& settings;
  std::string job{};  // what its ranks know it by, which is no secret
  Key key{};
  std::string key_file{};  // its path, if the key comes from there
  uint32_t mark = 0;       // then, the Identity's job
  std::string advice{};    // for a rank that cannot reach the centre

  // Where the centre is: at one of these addresses, or else on one of these hosts at the first of these ports that was
  // free. A host's name may come to exist, or change its meaning, while the others wait.
  std::vector<Address> addresses{};
  std::vector<std::string> hosts{};
  std::vector<uint16_t> ports{};
  Descriptor listener{};  // the centre's, if it has one already

  Identity identity() const { return {Purpose::rendezvous, rank, size, mark}; }

  std::string place() const {
    std::string list;
    for (const std::string& host : hosts)
      list += text(list.empty() ? "" : " or ", host.find(':') == std::string::npos ? host : "[" + host + "]", ":",
                   ports.front(), ports.size() > 1 ? text(" to ", ports.back()) : "");
    for (const Address& address : addresses) list += text(list.empty() ? "" : " or ", address.text());
    return list;
  }
};

std::unique_ptr<Bootstrap> meet(RendezvousConfig config);

// What the two ends share.
namespace rendezvous {

// A frame starts with a status. After TUTTI_OK comes data. Otherwise, from the centre comes the verdict; another rank
// sends TUTTI_ERR_TIMEOUT to ask for one, or the reason why it is giving up.
inline std::string frame(tutti_status status, std::string_view body) { return text(static_cast<char>(status), body); }
inline constexpr size_t kLongestShare = 8192;
inline constexpr Duration kLinger = 1s;  // for ranks that are still starting to hear a verdict

// Throws if the channel to this rank has closed.
inline void require_open(const Channel& channel, int rank) {
  if (!channel.closed()) return;
  if (channel.error() == ETIMEDOUT) fail(TUTTI_ERR_PEER, "rank ", rank, " fell silent during init");
  if (channel.error() == ECONNABORTED)
    fail(TUTTI_ERR_TRANSPORT, "the connection to rank ", rank, " was aborted or damaged during init");
  fail(TUTTI_ERR_PEER, "rank ", rank, " exited during init", channel.error() ? ", or its connection was reset" : "");
}

}  // namespace rendezvous
}  // namespace tutti::core
