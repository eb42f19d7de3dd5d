// Links over RC queue pairs.
#pragma once

#include <memory>

#include "lib/base/log.h"
#include "lib/transport/transport.h"
#include "lib/transport/verbs/settings.h"

namespace tutti::core {

inline constexpr LinkTraits kVerbsTraits{
    .name = "verbs", .depth = 16, .burst = 8, .access = RemoteAccess::put, .direct_from = 16 << 10};

// The payload is the longest within the locked-memory limit, and the rate is of the rails to a host like its own.
// Throws, with the cause and a remedy, if no port is usable or the limit is too low. Keeps nothing.
Ability probe_verbs(const VerbsSettings& settings, int ranks);

class PinBudget;
// Sets locked memory aside for a job's links, for as long as the result lives.
std::shared_ptr<const PinBudget> promise_links(int ranks, size_t max_payload);

// `counters` outlives the transport.
std::unique_ptr<Transport> make_verbs_transport(const VerbsSettings& settings, std::shared_ptr<const PinBudget> budget,
                                                Log log, Counters& counters);

}  // namespace tutti::core
