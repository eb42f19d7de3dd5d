// Names for messages. A value that this header does not know gives "unknown (42)".
#pragma once

#include <string>
#include <tutti/verbs/enums.hpp>

namespace tutti::verbs {
namespace detail {

template <class Enum>
std::string unknown(Enum value) {
  return "unknown (" + std::to_string(to_raw(value)) + ")";
}

}  // namespace detail

inline std::string name(QueuePairType value) {
  using enum QueuePairType;
  switch (value) {
    case rc: return "RC";
    case uc: return "UC";
    case ud: return "UD";
    case raw_packet: return "raw packet";
    case xrc_send: return "XRC send";
    case xrc_receive: return "XRC receive";
    case driver: return "driver";
  }
  return detail::unknown(value);
}

inline std::string name(QueuePairState value) {
  using enum QueuePairState;
  switch (value) {
    case reset: return "reset";
    case init: return "init";
    case ready_to_receive: return "ready to receive";
    case ready_to_send: return "ready to send";
    case send_queue_drained: return "send queue drained";
    case send_queue_error: return "send queue error";
    case error: return "error";
    case unknown: return "unknown";
  }
  return detail::unknown(value);
}

inline std::string name(PortState value) {
  using enum PortState;
  switch (value) {
    case unchanged: return "unchanged";
    case down: return "down";
    case init: return "init";
    case armed: return "armed";
    case active: return "active";
    case active_defer: return "active defer";
  }
  return detail::unknown(value);
}

inline std::string name(LinkLayer value) {
  using enum LinkLayer;
  switch (value) {
    case unspecified: return "unspecified";
    case infiniband: return "InfiniBand";
    case ethernet: return "Ethernet";
  }
  return detail::unknown(value);
}

inline std::string name(GidType value) {
  using enum GidType;
  switch (value) {
    case infiniband: return "InfiniBand";
    case roce_v1: return "RoCE v1";
    case roce_v2: return "RoCE v2";
  }
  return detail::unknown(value);
}

inline std::string name(Status value) {
  using enum Status;
  switch (value) {
    case success: return "success";
    case local_length_error: return "local length error";
    case local_queue_pair_error: return "local queue pair error";
    case local_eec_error: return "local EEC error";
    case local_protection_error: return "local protection error";
    case flushed: return "flushed";
    case window_bind_error: return "window bind error";
    case bad_response: return "bad response";
    case local_access_error: return "local access error";
    case remote_invalid_request: return "remote invalid request";
    case remote_access_error: return "remote access error";
    case remote_operation_error: return "remote operation error";
    case retries_exceeded: return "retries exceeded";
    case receiver_not_ready: return "receiver not ready";
    case local_rdd_violation: return "local RDD violation";
    case remote_invalid_rd_request: return "remote invalid RD request";
    case remote_abort: return "remote abort";
    case invalid_eec_number: return "invalid EEC number";
    case invalid_eec_state: return "invalid EEC state";
    case fatal_error: return "fatal error";
    case response_timeout: return "response timeout";
    case general_error: return "general error";
    case tag_matching_error: return "tag matching error";
    case tag_rendezvous_incomplete: return "tag rendezvous incomplete";
  }
  return detail::unknown(value);
}

inline std::string name(Opcode value) {
  using enum Opcode;
  switch (value) {
    case send: return "send";
    case write: return "write";
    case read: return "read";
    case compare_and_swap: return "compare and swap";
    case fetch_and_add: return "fetch and add";
    case bind_window: return "bind window";
    case local_invalidate: return "local invalidate";
    case segmentation_offload: return "segmentation offload";
    case flush: return "flush";
    case atomic_write: return "atomic write";
    case receive: return "receive";
    case receive_write_with_immediate: return "receive write with immediate";
    case tag_add: return "tag add";
    case tag_delete: return "tag delete";
    case tag_sync: return "tag sync";
    case tag_receive: return "tag receive";
    case no_tag: return "no tag";
    case driver1: return "driver1";
    case driver2: return "driver2";
    case driver3: return "driver3";
  }
  return detail::unknown(value);
}

inline std::string name(EventType value) {
  using enum EventType;
  switch (value) {
    case completion_queue_error: return "completion queue error";
    case queue_pair_fatal: return "queue pair fatal";
    case queue_pair_request_error: return "queue pair request error";
    case queue_pair_access_error: return "queue pair access error";
    case communication_established: return "communication established";
    case send_queue_drained: return "send queue drained";
    case path_migrated: return "path migrated";
    case path_migration_error: return "path migration error";
    case device_fatal: return "device fatal";
    case port_active: return "port active";
    case port_error: return "port error";
    case lid_change: return "LID change";
    case partition_key_change: return "partition key change";
    case subnet_manager_change: return "subnet manager change";
    case shared_queue_error: return "shared queue error";
    case shared_queue_limit_reached: return "shared queue limit reached";
    case last_request_reached: return "last request reached";
    case client_reregister: return "client reregister";
    case gid_change: return "GID change";
    case work_queue_fatal: return "work queue fatal";
  }
  return detail::unknown(value);
}

inline std::string name(SendFlag value) {
  using enum SendFlag;
  switch (value) {
    case fence: return "fence";
    case signaled: return "signaled";
    case solicited: return "solicited";
    case inline_data: return "inline data";
    case ip_checksum: return "IP checksum";
  }
  return detail::unknown(value);
}

inline std::string name(CompletionFlag value) {
  using enum CompletionFlag;
  switch (value) {
    case global_route_header: return "global route header";
    case with_immediate: return "with immediate";
    case ip_checksum_ok: return "IP checksum ok";
    case with_invalidate: return "with invalidate";
    case tag_sync_required: return "tag sync required";
    case tag_match: return "tag match";
    case tag_data_valid: return "tag data valid";
  }
  return detail::unknown(value);
}

inline std::string name(Access value) {
  using enum Access;
  switch (value) {
    case local_write: return "local write";
    case remote_write: return "remote write";
    case remote_read: return "remote read";
    case remote_atomic: return "remote atomic";
    case bind_window: return "bind window";
    case zero_based: return "zero based";
    case on_demand: return "on demand";
    case huge_pages: return "huge pages";
    case relaxed_ordering: return "relaxed ordering";
  }
  return detail::unknown(value);
}

// "fence, signaled"
template <class Flag>
std::string name(Flags<Flag> flags) {
  std::string names;
  for (unsigned bit = 1; bit != 0; bit <<= 1)
    if (flags.raw() & bit) names += (names.empty() ? "" : ", ") + name(from_raw<Flag>(bit));
  return names;
}

}  // namespace tutti::verbs
