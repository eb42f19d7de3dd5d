// One queue pair of a link, on one of its rails, and the count of its slots.
//
// A send slot is free only once its own or a later completion has been polled. Requests are numbered from 1 and carry
// their number as id; receives carry 0, because a failed completion has no opcode.
#pragma once

#include <tutti/verbs/connection_manager.hpp>

#include "lib/transport/verbs/flow.h"
#include "lib/transport/verbs/host.h"
#include "lib/transport/verbs/ports/rails.h"
#include "lib/transport/verbs/transition.h"

namespace tutti::core {

// What the lanes of one link report to. Any link's poll may add to it, as they share a completion queue.
struct FlowState {
  int rank = 0;                 // of the peer
  const Lane* first = nullptr;  // which alone carries credit
  Outflow outflow;
  Inflow inflow;
  bool offered = false;            // the peer's offer of larger rings has come
  std::optional<uint8_t> goodbye;  // how many notices the peer had received when it left
  Node<FlowState> among_news;

  void hear(const Lane& lane, Immediate immediate) {
    if (&lane == first) outflow.credit(immediate.retired());
    if (immediate.numbered()) return inflow.arrive(immediate);
    if (immediate.type() == Immediate::Type::offer) offered = true;
    if (immediate.type() == Immediate::Type::goodbye) goodbye = immediate.number();
  }
};

class Lane {
 public:
  using Request = verbs::SendRequest<2>;
  static constexpr uint32_t kLeastSendDepth = 32;
  static constexpr uint32_t kSlotsForCredit = 4;

  // Ready to connect, with its receives posted.
  Lane(VerbsHost& host, std::shared_ptr<Queues> queues, const Rail& rail, FlowState& flow);
  ~Lane() {
    transition_.reset();
    queues_->remove(*this, host_);
  }
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  const Rail& rail() const { return rail_; }
  const std::shared_ptr<Card>& card() const { return queues_->card(); }
  const verbs::QueuePair& pair() const { return pair_; }
  Queues& queues() const { return *queues_; }
  const verbs::ConnectionOptions& options() const { return options_; }
  std::optional<verbs::Connector>& connector() { return connector_; }
  std::optional<Transition>& transition() { return transition_; }

  // The keys of the link's rings, which differ from card to card.
  uint32_t local_key = 0;
  verbs::RemotePointer peer_ring;
  bool drained = false;  // the card has ended the queue pair, and takes no more shared receives for it

  uint32_t free_slots() const { return send_depth_ - static_cast<uint32_t>(posted_ + chain_.size() - completed_); }
  uint64_t posted() const { return posted_; }
  uint64_t completed() const { return completed_; }
  size_t queued() const { return chain_.size(); }
  // Whether a completion that ends a chain is still to come.
  bool busy() const { return completed_ < awaited_; }
  // What has been chained since the lane was last idle.
  size_t busy_bytes() const { return busy() ? busy_bytes_ : 0; }

  // Posts one write from this end's ring to `offset` in the peer's, at once. Nothing may be queued.
  [[gnu::always_inline]] void post_alone(std::span<const std::byte> from, size_t offset, Immediate immediate) {
    unsigned flags = from.size() - 1 < inline_bytes_ ? IBV_SEND_INLINE : 0;
    if (++posted_ - signaled_ >= kSignalEvery) {
      signaled_ = posted_;
      flags |= IBV_SEND_SIGNALED;
    }
    count(1, from.size());
    piece_ = {reinterpret_cast<uintptr_t>(from.data()), static_cast<uint32_t>(from.size()), local_key};
    alone_.wr_id = posted_;
    alone_.num_sge = !from.empty();
    alone_.send_flags = flags;
    alone_.imm_data = htobe32(immediate.raw());
    alone_.wr.rdma.remote_addr = peer_ring.address + offset;
    alone_.wr.rdma.rkey = peer_ring.key;
    if (const int error = ibv_post_send(pair_.raw(), &alone_, &refused_)) [[unlikely]]
      note_refusal(error);
  }
  // Adds to the chain, and returns the request's number.
  uint64_t queue(const Request& request);
  // Posts the chain with one doorbell, and its last request signaled.
  void post_chain();

  // Frees send slots, or passes a notice on to the feed.
  [[gnu::always_inline]] void complete(const verbs::Completion& completion) {
    news_.add(flow_.among_news, flow_);
    if (!completion.ok()) [[unlikely]]
      return note_failure(completion);
    if (completion.id() != 0) {
      completed_ = completion.id();
      ++counters_.verbs_send_completions;
      return;
    }
    flow_.hear(*this, Immediate(verbs::Success(completion.raw()).immediate().value_or(0)));
    if (!own_receives_) return;
    if (const int error = own_receives_->replace(pair_)) note_refusal(error);
  }

  // The first thing that went wrong, or empty.
  const std::string& failure() const { return failure_; }
  // With both ends' choices.
  std::string failure_text() const { return text("between ", rail_.text(), ": ", failure_); }
  void note_failure(std::string_view what) noexcept;

 private:
  static constexpr uint32_t kSignalEvery = 16, kLongestChain = 16;
  // Else the slots could all be taken with no completion to come, and no chain to post.
  static_assert(kSignalEvery <= kLeastSendDepth - kSlotsForCredit);

  void count(size_t requests, size_t bytes) {
    counters_.verbs_requests += requests;
    counters_.verbs_bytes_posted += bytes;
    ++counters_.verbs_doorbells;
  }
  template <class Describe>
  void fail_with(Describe describe) noexcept;
  void note_refusal(int error) noexcept;
  void note_failure(const verbs::Completion& completion) noexcept;

  VerbsHost& host_;
  Counters& counters_;
  List<FlowState>& news_;
  FlowState& flow_;
  uint64_t posted_ = 0, completed_ = 0, signaled_ = 0, awaited_ = 0, busy_bytes_ = 0;
  uint32_t send_depth_, inline_bytes_ = 0;
  std::string failure_;
  std::shared_ptr<Queues> queues_;
  std::optional<verbs::Connector> connector_;
  verbs::QueuePair pair_;
  ibv_sge piece_{};
  ibv_send_wr alone_{.sg_list = &piece_, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM}, *refused_ = nullptr;
  verbs::SendChain<kLongestChain, 2> chain_;
  std::unique_ptr<Receives> own_receives_;  // unless they are shared
  verbs::ConnectionOptions options_;
  Rail rail_;
  std::optional<Transition> transition_;
};

}  // namespace tutti::core
