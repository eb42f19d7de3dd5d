// Links over RC queue pairs.
#pragma once

#include <memory>

#include "lib/base/log.h"
#include "lib/settings/verbs.h"
#include "lib/transport/link.h"

namespace tutti::core {

inline constexpr LinkTraits kVerbsTraits{"verbs", 16, 8, 16 << 10, false, false};

// What this rank's links could do in a job of `ranks`. Ranks agree on the least.
struct VerbsAbility {
  uint32_t payload = 0;   // the longest within its locked-memory limit
  uint32_t megabits = 0;  // as reported by the rails that it would choose to a host like its own
};
// Throws, with the cause and a remedy, if no port is usable or the limit is too low. Keeps nothing.
VerbsAbility probe_verbs(const VerbsSettings& settings, int ranks);

class PinBudget;
// Sets locked memory aside for a job's links, for as long as the result lives.
std::shared_ptr<const PinBudget> promise_links(int ranks, size_t max_payload);

// `counters` outlives the transport.
std::unique_ptr<Transport> make_verbs_transport(const VerbsSettings& settings, std::shared_ptr<const PinBudget> budget,
                                                Log log, Counters& counters);

}  // namespace tutti::core
