// Links over TCP, for hosts without RDMA.
#pragma once

#include "lib/transport/link.h"
#include "lib/transport/tcp/rails.h"

namespace tutti::core {

inline constexpr LinkTraits kTcpTraits{"tcp", 8, 1, SIZE_MAX, false, true};

// `counters` outlives the transport.
std::unique_ptr<Transport> make_tcp_transport(Counters& counters, TcpRails rails);

}  // namespace tutti::core
