// Links over TCP, for hosts without RDMA.
#pragma once

#include "lib/transport/tcp/rails.h"
#include "lib/transport/transport.h"

namespace tutti::core {

inline constexpr LinkTraits kTcpTraits{.name = "tcp", .depth = 8, .grows = true};
inline constexpr uint32_t kTcpChunk = 512 << 10;

// `counters` outlives the transport. A link is encrypted unless `in_clear` says otherwise at its peer's rank.
std::unique_ptr<Transport> make_tcp_transport(Counters& counters, TcpRails rails, std::vector<bool> in_clear);

}  // namespace tutti::core
