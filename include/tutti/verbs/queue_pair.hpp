// Queue pairs and shared receive queues.
#pragma once

#include <tutti/verbs/completion.hpp>
#include <tutti/verbs/request.hpp>

namespace tutti::verbs {

class SharedReceiveQueue {
 public:
  SharedReceiveQueue(const ProtectionDomain& domain, uint32_t depth, uint32_t pieces = 1) {
    ibv_srq_init_attr attributes{nullptr, {depth, pieces, 0}};
    queue_.reset(detail::made(ibv_create_srq(domain.raw(), &attributes), "create a shared receive queue"));
  }
  // Takes over an XRC or tag-matching queue from ibv_create_srq_ex.
  explicit SharedReceiveQueue(ibv_srq* adopted) : queue_(adopted) {}
  ibv_srq* raw() const { return queue_.get(); }

  // Asks for one EventType::shared_queue_limit_reached when fewer receives than this are left.
  void arm_limit(uint32_t receives) const {
    ibv_srq_attr attributes{0, 0, receives};
    detail::check(ibv_modify_srq(raw(), &attributes, IBV_SRQ_LIMIT), "set the limit of a shared receive queue");
  }

  template <size_t kPieces>
  Posted post(ReceiveRequest<kPieces>& request) const {
    return detail::post(ibv_post_srq_recv, raw(), &request.raw(), 1);
  }
  template <size_t kCapacity, size_t kPieces>
  Posted post(ReceiveChain<kCapacity, kPieces>& chain) const {
    return detail::post(ibv_post_srq_recv, raw(), chain.raw(), chain.size());
  }
  template <size_t kPieces>
  Posted post(TagRequest<kPieces>& request) const {
    return detail::post(ibv_post_srq_ops, raw(), &request.raw(), 1);
  }
  template <size_t kCapacity, size_t kPieces>
  Posted post(TagChain<kCapacity, kPieces>& chain) const {
    return detail::post(ibv_post_srq_ops, raw(), chain.raw(), chain.size());
  }

 private:
  detail::Owned<ibv_srq, ibv_destroy_srq> queue_;
};

struct QueuePairOptions {
  QueuePairType type = QueuePairType::rc;
  uint32_t send_depth = 64, receive_depth = 64;
  uint32_t send_pieces = 1, receive_pieces = 1;
  uint32_t inline_bytes = 64;  // a wish: see capabilities()
  const SharedReceiveQueue* shared_receives = nullptr;
  bool signal_all = false;
};

// How a connected queue pair retries, and what it lets its peer do.
struct ConnectionOptions {
  Flags<Access> access = Access::remote_write | Access::remote_read;
  uint8_t timeout = 18;           // 4.096 us * 2^n for an acknowledgement: about 1 s
  uint8_t retries = 6;            // Soft-RoCE takes 7 for endless
  uint8_t not_ready_timer = 12;   // 0.64 ms
  uint8_t not_ready_retries = 7;  // endless
  uint8_t reads_in_flight = 1;    // and atomics, in each direction
  uint16_t partition_index = 0;   // in the port's table of P_Keys
};

// What one end of a connection tells the other, beside its PortAddress.
struct QueuePairAddress {
  uint32_t number, first_packet;
};

class QueuePair {
 public:
  QueuePair(const ProtectionDomain& domain, const CompletionQueue& sends, const CompletionQueue& receives,
            const QueuePairOptions& options = {}) {
    // No query gives a card's inline limit, and asking for more fails.
    for (uint32_t bytes = options.inline_bytes;; bytes = bytes > 256 ? bytes / 2 : (bytes - 1) / 16 * 16) {
      ibv_qp_init_attr attributes{};
      attributes.send_cq = sends.raw();
      attributes.recv_cq = receives.raw();
      attributes.srq = options.shared_receives ? options.shared_receives->raw() : nullptr;
      attributes.cap = {options.send_depth, options.receive_depth, options.send_pieces, options.receive_pieces, bytes};
      attributes.qp_type = static_cast<ibv_qp_type>(options.type);
      attributes.sq_sig_all = options.signal_all;
      pair_.reset(ibv_create_qp(domain.raw(), &attributes));
      capabilities_ = attributes.cap;
      if (pair_ || bytes == 0) break;
    }
    detail::made(raw(), "create a queue pair");
  }
  // Takes over one from ibv_create_qp_ex, as XRC needs.
  QueuePair(ibv_qp* adopted, const ibv_qp_cap& capabilities) : pair_(adopted), capabilities_(capabilities) {}

  ibv_qp* raw() const { return pair_.get(); }
  uint32_t number() const { return pair_->qp_num; }
  QueuePairType type() const { return from_raw<QueuePairType>(pair_->qp_type); }
  // What the card granted.
  const ibv_qp_cap& capabilities() const { return capabilities_; }
  QueuePairAddress address() const { return {number(), first_packet_}; }

  QueuePairState state() const {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    detail::check(ibv_query_qp(raw(), &attributes, IBV_QP_STATE, &initial), "query a queue pair");
    return from_raw<QueuePairState>(attributes.qp_state);
  }

  void modify(QueuePairState state, ibv_qp_attr attributes = {}, int mask = 0) const {
    attributes.qp_state = static_cast<ibv_qp_state>(state);
    if (const int result = ibv_modify_qp(raw(), &attributes, mask | IBV_QP_STATE); result != 0) {
      const int code = result > 0 ? result : errno;
      throw Error(code, "move a queue pair to the state \"" + name(state) + "\"");
    }
  }

  // The first step for RC and UC, after which receives can be posted.
  void initialize(uint8_t port, const ConnectionOptions& options = {}) const {
    ibv_qp_attr attributes{};
    attributes.port_num = port;
    attributes.pkey_index = options.partition_index;
    attributes.qp_access_flags = options.access.raw();
    modify(QueuePairState::init, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  }

  // The second. Send only once the peer has made it too.
  void connect(const Path& path, const QueuePairAddress& peer, const ConnectionOptions& options = {}) const {
    const bool reliable = type() != QueuePairType::uc;
    ibv_qp_attr attributes{};
    attributes.ah_attr = path.raw();
    attributes.path_mtu = static_cast<ibv_mtu>(std::countr_zero(path.mtu) - 7);
    attributes.dest_qp_num = peer.number;
    attributes.rq_psn = peer.first_packet;
    attributes.sq_psn = first_packet_;
    attributes.max_dest_rd_atomic = attributes.max_rd_atomic = options.reads_in_flight;
    attributes.min_rnr_timer = options.not_ready_timer;
    attributes.timeout = options.timeout;
    attributes.retry_cnt = options.retries;
    attributes.rnr_retry = options.not_ready_retries;
    modify(QueuePairState::ready_to_receive, attributes,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0));
    modify(QueuePairState::ready_to_send, attributes,
           IBV_QP_SQ_PSN |
               (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0));
  }

  // The only step for UD.
  void open_for_datagrams(uint8_t port, uint32_t queue_key) const {
    ibv_qp_attr attributes{};
    attributes.port_num = port;
    attributes.qkey = queue_key;
    attributes.sq_psn = first_packet_;
    modify(QueuePairState::init, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    modify(QueuePairState::ready_to_receive);
    modify(QueuePairState::ready_to_send, attributes, IBV_QP_SQ_PSN);
  }

  // Ends all access to memory through this queue pair, and flushes what is outstanding. False if the device is gone.
  bool halt() const noexcept {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    return ibv_modify_qp(raw(), &attributes, IBV_QP_STATE) == 0;
  }

  template <size_t kPieces>
  Posted post(SendRequest<kPieces>& request) const {
    return post_sends(&request.raw(), 1);
  }
  template <size_t kCapacity, size_t kPieces>
  Posted post(SendChain<kCapacity, kPieces>& chain) const {
    return post_sends(chain.raw(), chain.size());
  }
  template <size_t kPieces>
  Posted post(ReceiveRequest<kPieces>& request) const {
    return detail::post(ibv_post_recv, raw(), &request.raw(), 1);
  }
  template <size_t kCapacity, size_t kPieces>
  Posted post(ReceiveChain<kCapacity, kPieces>& chain) const {
    return detail::post(ibv_post_recv, raw(), chain.raw(), chain.size());
  }

 private:
  Posted post_sends(ibv_send_wr* request, size_t count) const {
    const Posted posted = detail::post(ibv_post_send, raw(), request, count);
    // A provider finds a window by its old key, and leaves recording the new one to its caller.
    for (size_t left = posted.count; left != 0; --left, request = request->next)
      if (request->opcode == IBV_WR_BIND_MW) request->bind_mw.mw->rkey = request->bind_mw.rkey;
    return posted;
  }

  detail::Owned<ibv_qp, ibv_destroy_qp> pair_;
  ibv_qp_cap capabilities_{};
  // Varies, so that a late packet for an earlier owner of this number is out of sequence.
  uint32_t first_packet_ = std::chrono::steady_clock::now().time_since_epoch().count() & 0xffffff;
};

}  // namespace tutti::verbs
