// Links over TCP, for hosts without RDMA.
#pragma once

#include "lib/transport/tcp/rails.h"
#include "lib/transport/transport.h"

namespace tutti::core {

inline constexpr LinkTraits kTcpTraits{.name = "tcp", .depth = 8, .grows = true};
inline constexpr uint32_t kTcpChunk = 512 << 10;

struct TcpConfig {
  TcpRails rails;
  std::vector<bool> in_clear;    // by the peer's rank. Any other link is encrypted
  std::optional<bool> compress;  // unless it is set, where that pays
};

// `counters` outlives the transport.
std::unique_ptr<Transport> make_tcp_transport(Counters& counters, TcpConfig config);

}  // namespace tutti::core
