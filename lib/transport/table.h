// The transports, best first. Nothing else lists them.
#pragma once

#include <span>

#include "collectives/cost.h"
#include "lib/base/log.h"
#include "lib/transport/tcp/transport.h"
#include "lib/transport/transport.h"
#include "lib/transport/verbs/settings.h"

namespace tutti::core {

class PinBudget;
namespace shm {
class Segment;
}

// What a job has set up for its transports, which it outlives.
struct TransportConfig {
  int ranks = 1;
  Log log;
  VerbsSettings verbs;
  std::shared_ptr<shm::Segment> segment;  // null unless this rank shares memory with another
  bool crowded = false;                   // it takes turns with other ranks on its cores
  std::shared_ptr<const PinBudget> pins;  // with verbs
  TcpConfig tcp;
};

struct TransportRow {
  enum class Scope {
    host,    // each end makes its link alone, with no socket
    fabric,  // a socket carries only the handshake
    ip,      // the socket is the link. Its cost is timed at the start, and other transports fall back to it
  };

  const LinkTraits& traits;
  Scope scope;
  plan::LinkCost plan::Costs::*cost;
  std::unique_ptr<Transport> (*make)(const TransportConfig&, Counters&);
  // Between hosts. Throws, with the cause and a remedy, if this rank cannot use it.
  Ability (*probe)(const TransportConfig&) = nullptr;
  // Once the job has chosen it.
  void (*prepare)(TransportConfig&, size_t max_payload) = nullptr;
};

inline constexpr size_t kMostTransports = 8;

// The first is for ranks of one host, and the last works anywhere.
std::span<const TransportRow> all_transports();

}  // namespace tutti::core
