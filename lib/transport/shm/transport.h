// Links over the memory that the ranks of one host share.
#pragma once

#include "lib/transport/shm/segment.h"

namespace tutti::core {

inline constexpr LinkTraits kShmTraits{.name = "shm",
                                       .depth = 4,
                                       .access = RemoteAccess::mapped,
                                       .direct_from = 16 << 10,
                                       .shared_slots = true,
                                       .pool = shm::kPoolSlots};

// `segment` and `counters` outlive the transport. Its links are established from the start, and need only the rank of
// a LinkRequest. It may have news of a rank for which no link has been opened yet.
std::unique_ptr<Transport> make_shm_transport(shm::Segment& segment, Counters& counters, bool crowded);

}  // namespace tutti::core
