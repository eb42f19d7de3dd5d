// Growing a job. The members and the newcomers start a new job, so nothing of the old one accumulates, and the old one
// is untouched if that fails. Its bootstrap runs on a communicator among the members, and through a listener on each of
// their machines.
//
// A start may succeed on some ranks and fail on others. So all first pass a barrier in the new job. The members then
// vote in the old one, as they do to shrink, and one that has failed casts a veto: all that survive take the new job,
// or none does. A second barrier, which they enter only if they take it, tells the newcomers.
#pragma once

#include "lib/engine/runtime/communicator.h"

namespace tutti::core {

struct GrowRequest {
  std::string place;
  int most;
  Duration wait;
};

// Null if newcomers were wanted and none came.
Communicator::Handle grow(Communicator& members, const GrowRequest& request);
// A newcomer's side.
Communicator::Handle join_running_job(const tutti_options& options, const Hooks& hooks);

}  // namespace tutti::core
