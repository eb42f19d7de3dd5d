// Links over memory that two ranks of one host share.
#pragma once

#include "lib/transport/link.h"

namespace tutti::core {

inline constexpr LinkTraits kShmTraits{"shm", 4, 1, 16 << 10, true, false};

// `counters` outlives the transport.
std::unique_ptr<Transport> make_shm_transport(Counters& counters);

}  // namespace tutti::core
