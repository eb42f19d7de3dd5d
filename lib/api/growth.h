// Growing a job. The members and the newcomers start a new job, so nothing of the old one accumulates, and the old one
// is untouched if that fails. Its bootstrap runs on a communicator among the members, and through rank 0's door.
//
// A start may succeed on some ranks and fail on others. So the members then vote, as they do to shrink, and one that
// has failed casts a veto: all that survive take the new job, or none does.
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

}  // namespace tutti::core
