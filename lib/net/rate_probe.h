// Times TCP streams between two machines, over several networks at once and for a limited time.
//
// The receiver asks for the stream piece by piece, and so bounds what is under way: to 4 KiB until a port's burst has
// passed, and then to a fifth of that time at the rate so far. Only callers that hold the key are served. Nothing here
// throws or waits without a limit: a network that gives trouble counts as not reached.
#pragma once

#include "lib/net/channel.h"

namespace tutti::core {

inline constexpr size_t kMostNetworks = 8;
inline constexpr Duration kLeastProbeTime = 10ms;

struct ProbeResult {
  // Bytes per second, in the order of the addresses. 0 if not reached, and infinite if reached and not timed.
  std::array<float, kMostNetworks> rates{};
  float round_trip = 0;        // seconds: the least that the kernel saw on the fastest network
  uint16_t latency_bound = 0;  // a bit for each rate that is only a lower bound, as the round trip was too long
  uint16_t disturbed = 0;      // this process lost its core for much of the time, or a rate did not settle
};

// Serves the one machine that dials `listener`, and meanwhile dials another at each of `peer`, of which the first is
// known to work and others may be empty. With a `duration` of zero it only connects.
ProbeResult probe_rates(Acceptor& listener, const Key& key, std::span<const IpAddress> peer, Duration duration);

}  // namespace tutti::core
