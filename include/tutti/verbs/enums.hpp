// The enumerations of verbs.h as scoped types. Each holds any raw value; see to_raw() and from_raw().
#pragma once

#include <tutti/verbs/base.hpp>

namespace tutti::verbs {

enum class QueuePairType : unsigned {
  rc = IBV_QPT_RC,
  uc = IBV_QPT_UC,
  ud = IBV_QPT_UD,
  raw_packet = IBV_QPT_RAW_PACKET,
  xrc_send = IBV_QPT_XRC_SEND,
  xrc_receive = IBV_QPT_XRC_RECV,
  driver = IBV_QPT_DRIVER,
};

enum class QueuePairState : unsigned {
  reset = IBV_QPS_RESET,
  init = IBV_QPS_INIT,
  ready_to_receive = IBV_QPS_RTR,
  ready_to_send = IBV_QPS_RTS,
  send_queue_drained = IBV_QPS_SQD,
  send_queue_error = IBV_QPS_SQE,
  error = IBV_QPS_ERR,
  unknown = IBV_QPS_UNKNOWN,
};

enum class PortState : unsigned {
  unchanged = IBV_PORT_NOP,
  down = IBV_PORT_DOWN,
  init = IBV_PORT_INIT,
  armed = IBV_PORT_ARMED,
  active = IBV_PORT_ACTIVE,
  active_defer = IBV_PORT_ACTIVE_DEFER,
};

enum class LinkLayer : unsigned {
  unspecified = IBV_LINK_LAYER_UNSPECIFIED,
  infiniband = IBV_LINK_LAYER_INFINIBAND,
  ethernet = IBV_LINK_LAYER_ETHERNET,
};

enum class GidType : unsigned {
  infiniband = IBV_GID_TYPE_IB,
  roce_v1 = IBV_GID_TYPE_ROCE_V1,
  roce_v2 = IBV_GID_TYPE_ROCE_V2,
};

enum class Status : unsigned {
  success = IBV_WC_SUCCESS,
  local_length_error = IBV_WC_LOC_LEN_ERR,
  local_queue_pair_error = IBV_WC_LOC_QP_OP_ERR,
  local_eec_error = IBV_WC_LOC_EEC_OP_ERR,
  local_protection_error = IBV_WC_LOC_PROT_ERR,
  flushed = IBV_WC_WR_FLUSH_ERR,
  window_bind_error = IBV_WC_MW_BIND_ERR,
  bad_response = IBV_WC_BAD_RESP_ERR,
  local_access_error = IBV_WC_LOC_ACCESS_ERR,
  remote_invalid_request = IBV_WC_REM_INV_REQ_ERR,
  remote_access_error = IBV_WC_REM_ACCESS_ERR,
  remote_operation_error = IBV_WC_REM_OP_ERR,
  retries_exceeded = IBV_WC_RETRY_EXC_ERR,
  receiver_not_ready = IBV_WC_RNR_RETRY_EXC_ERR,
  local_rdd_violation = IBV_WC_LOC_RDD_VIOL_ERR,
  remote_invalid_rd_request = IBV_WC_REM_INV_RD_REQ_ERR,
  remote_abort = IBV_WC_REM_ABORT_ERR,
  invalid_eec_number = IBV_WC_INV_EECN_ERR,
  invalid_eec_state = IBV_WC_INV_EEC_STATE_ERR,
  fatal_error = IBV_WC_FATAL_ERR,
  response_timeout = IBV_WC_RESP_TIMEOUT_ERR,
  general_error = IBV_WC_GENERAL_ERR,
  tag_matching_error = IBV_WC_TM_ERR,
  tag_rendezvous_incomplete = IBV_WC_TM_RNDV_INCOMPLETE,
};

// What a completion completes. Flush and atomic write go by their numbers, since older headers lack the names.
enum class Opcode : unsigned {
  send = IBV_WC_SEND,
  write = IBV_WC_RDMA_WRITE,
  read = IBV_WC_RDMA_READ,
  compare_and_swap = IBV_WC_COMP_SWAP,
  fetch_and_add = IBV_WC_FETCH_ADD,
  bind_window = IBV_WC_BIND_MW,
  local_invalidate = IBV_WC_LOCAL_INV,
  segmentation_offload = IBV_WC_TSO,
  flush = 8,
  atomic_write = 9,
  receive = IBV_WC_RECV,
  receive_write_with_immediate = IBV_WC_RECV_RDMA_WITH_IMM,
  tag_add = IBV_WC_TM_ADD,
  tag_delete = IBV_WC_TM_DEL,
  tag_sync = IBV_WC_TM_SYNC,
  tag_receive = IBV_WC_TM_RECV,
  no_tag = IBV_WC_TM_NO_TAG,
  driver1 = IBV_WC_DRIVER1,
  driver2 = IBV_WC_DRIVER2,
  driver3 = IBV_WC_DRIVER3,
};

enum class EventType : unsigned {
  completion_queue_error = IBV_EVENT_CQ_ERR,
  queue_pair_fatal = IBV_EVENT_QP_FATAL,
  queue_pair_request_error = IBV_EVENT_QP_REQ_ERR,
  queue_pair_access_error = IBV_EVENT_QP_ACCESS_ERR,
  communication_established = IBV_EVENT_COMM_EST,
  send_queue_drained = IBV_EVENT_SQ_DRAINED,
  path_migrated = IBV_EVENT_PATH_MIG,
  path_migration_error = IBV_EVENT_PATH_MIG_ERR,
  device_fatal = IBV_EVENT_DEVICE_FATAL,
  port_active = IBV_EVENT_PORT_ACTIVE,
  port_error = IBV_EVENT_PORT_ERR,
  lid_change = IBV_EVENT_LID_CHANGE,
  partition_key_change = IBV_EVENT_PKEY_CHANGE,
  subnet_manager_change = IBV_EVENT_SM_CHANGE,
  shared_queue_error = IBV_EVENT_SRQ_ERR,
  shared_queue_limit_reached = IBV_EVENT_SRQ_LIMIT_REACHED,
  last_request_reached = IBV_EVENT_QP_LAST_WQE_REACHED,
  client_reregister = IBV_EVENT_CLIENT_REREGISTER,
  gid_change = IBV_EVENT_GID_CHANGE,
  work_queue_fatal = IBV_EVENT_WQ_FATAL,
};

enum class SendFlag : unsigned {
  fence = IBV_SEND_FENCE,
  signaled = IBV_SEND_SIGNALED,
  solicited = IBV_SEND_SOLICITED,
  inline_data = IBV_SEND_INLINE,
  ip_checksum = IBV_SEND_IP_CSUM,
};
template <>
inline constexpr bool kIsFlag<SendFlag> = true;

enum class CompletionFlag : unsigned {
  global_route_header = IBV_WC_GRH,
  with_immediate = IBV_WC_WITH_IMM,
  ip_checksum_ok = IBV_WC_IP_CSUM_OK,
  with_invalidate = IBV_WC_WITH_INV,
  tag_sync_required = IBV_WC_TM_SYNC_REQ,
  tag_match = IBV_WC_TM_MATCH,
  tag_data_valid = IBV_WC_TM_DATA_VALID,
};
template <>
inline constexpr bool kIsFlag<CompletionFlag> = true;

enum class Access : unsigned {
  local_write = IBV_ACCESS_LOCAL_WRITE,
  remote_write = IBV_ACCESS_REMOTE_WRITE,
  remote_read = IBV_ACCESS_REMOTE_READ,
  remote_atomic = IBV_ACCESS_REMOTE_ATOMIC,
  bind_window = IBV_ACCESS_MW_BIND,
  zero_based = IBV_ACCESS_ZERO_BASED,
  on_demand = IBV_ACCESS_ON_DEMAND,
  huge_pages = IBV_ACCESS_HUGETLB,
  relaxed_ordering = IBV_ACCESS_RELAXED_ORDERING,
};
template <>
inline constexpr bool kIsFlag<Access> = true;

}  // namespace tutti::verbs
