#include "lib/transport/table.h"

#include "lib/transport/shm/transport.h"
#include "lib/transport/verbs/transport.h"

namespace tutti::core {

std::span<const TransportRow> all_transports() {
  using enum TransportRow::Scope;
  using Config = const TransportConfig&;
  static const std::array table{
      TransportRow{kShmTraits, host, &plan::Costs::shm,
                   [](Config config, Counters& counters) {
                     return make_shm_transport(*config.segment, counters, config.crowded);
                   }},
      TransportRow{kVerbsTraits, fabric, &plan::Costs::verbs,
                   [](Config config, Counters& counters) {
                     return make_verbs_transport(config.verbs, config.pins, config.log, counters);
                   },
                   [](Config config) { return probe_verbs(config.verbs, config.ranks); },
                   [](TransportConfig& config, size_t payload) { config.pins = promise_links(config.ranks, payload); }},
      TransportRow{kTcpTraits, ip, &plan::Costs::tcp,
                   [](Config config, Counters& counters) { return make_tcp_transport(counters, config.tcp); },
                   [](Config /*config*/) { return Ability{kTcpChunk}; }},
  };
  static_assert(table.size() <= kMostTransports);
  return table;
}

}  // namespace tutti::core
