// What the ranks of one tutti_init agree on before any of them sends data.
#pragma once

#include <optional>

#include "lib/bootstrap/bootstrap.h"
#include "lib/bootstrap/cores.h"
#include "lib/control/roster.h"
#include "lib/transport/table.h"

namespace tutti::core {

struct Job {
  Roster roster;
  Listeners listeners;
  std::vector<int> hosts;  // a label for each rank; ranks with the same one are linked by shared memory
  std::vector<plan::Locality> localities;
  const TransportRow* network = &all_transports().back();  // between hosts
  TransportConfig transports;
  plan::Costs costs;  // nothing in them was timed, so they are the same in every run
  // Of TCP between machines, as timed at the start: the same on every rank, but not in every run. Unset on one machine,
  // with verbs, if the tuning file gives TCP's bandwidth, and if the timing failed.
  std::optional<plan::LinkCost> measured;
  plan::Chunks chunks;
  size_t cache_share = 0;  // of the last-level cache, for this rank
  Sharing sharing;

  // The cost model's view of some of the ranks.
  plan::Cluster cluster(const std::vector<int>& members) const;
};

// Collective. `trouble` is an error that this rank has already met: it fails every rank, and none is left waiting.
Job agree_on_job(Bootstrap& bootstrap, const Settings& settings, const Log& log, std::optional<Error> trouble);

// Unless TUTTI_CHUNK says otherwise. A limit of 0 stands for a transport that is not in use.
plan::Chunks default_chunks(size_t level2_cache, int ranks_sharing_memory, size_t remote_limit);

}  // namespace tutti::core
