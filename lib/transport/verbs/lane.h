// One rail of one link: a queue pair, its completion queue, and the count of their slots.
//
// A send slot is free only once its own or a later completion has been polled. Requests are numbered from 1 and carry
// their number as id; receives carry 0, because a failed completion has no opcode.
#pragma once

#include <tutti/verbs/connection_manager.hpp>

#include "lib/transport/verbs/flow.h"
#include "lib/transport/verbs/host.h"
#include "lib/verbs/rails.h"

namespace tutti::core {

// Credits keep a receive posted for every notice, and only writes are used.
inline constexpr verbs::ConnectionOptions kLaneConnection{.access = verbs::Access::remote_write};

class Lane {
 public:
  using Request = verbs::SendRequest<2>;
  static constexpr uint32_t kSendDepth = 64;
  static constexpr uint32_t kSlotsForCredit = 8;

  // Ready to connect, with all its receives posted.
  Lane(VerbsHost& host, const Rail& rail);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  const Rail& rail() const { return rail_; }
  const std::shared_ptr<Card>& card() const { return card_; }
  const verbs::QueuePair& pair() const { return pair_; }
  const verbs::CompletionQueue& completions() const { return completions_; }
  std::optional<verbs::Connector>& connector() { return connector_; }

  // The keys of the link's rings, which differ from card to card.
  uint32_t local_key = 0;
  verbs::RemotePointer peer_ring;

  uint32_t free_slots() const { return kSendDepth - static_cast<uint32_t>(posted_ + chain_.size() - completed_); }
  uint64_t posted() const { return posted_; }
  uint64_t completed() const { return completed_; }
  size_t queued() const { return chain_.size(); }
  // Whether a completion that ends a chain is still to come.
  bool busy() const { return completed_ < awaited_; }
  // What has been chained since the lane was last idle.
  size_t busy_bytes() const { return busy() ? busy_bytes_ : 0; }

  // Posts one write at once. Nothing may be queued.
  [[gnu::always_inline]] void post_alone(const verbs::Slice& from, const verbs::RemotePointer& to, Notice notice) {
    verbs::Flags<verbs::SendFlag> flags;
    if (from.size() <= inline_bytes_ && from.size() != 0) flags = verbs::SendFlag::inline_data;
    if (++posted_ - signaled_ >= kSignalEvery) {
      signaled_ = posted_;
      flags = flags | verbs::SendFlag::signaled;
    }
    count(1, from.size());
    check(pair_.post(single_.clear_slices().write(to, notice.raw()).add(from).id(posted_).flags(flags)));
  }
  // Adds to the chain, and returns the request's number.
  uint64_t queue(const Request& request);
  // Posts the chain with one doorbell, and its last request signaled.
  void post_chain();

  // Calls `on_notice` for each notice that has arrived, and frees send slots.
  template <class OnNotice>
  [[gnu::always_inline]] void poll(OnNotice on_notice) {
    std::array<verbs::Completion, kBatch> batch;
    for (;;) {
      const verbs::Polled polled = completions_.poll(batch);
      for (const verbs::Completion& completion : polled) {
        const auto success = completion.success();
        if (!success) [[unlikely]] {
          note_failure(completion);
        } else if (completion.id() != 0) {
          completed_ = completion.id();
          ++counters_.verbs_send_completions;
        } else {
          on_notice(Notice(success->immediate().value_or(0)));
          if (++receives_used_ == kRefill) refill();
        }
      }
      if (polled.failed) [[unlikely]]
        note_failure("its completion queue broke");
      if (polled.size() < batch.size()) return;
    }
  }

  // The first thing that went wrong, or empty.
  const std::string& failure() const { return failure_; }
  // With both ends' choices.
  std::string failure_text() const { return text("between ", rail_.text(), ": ", failure_); }
  void note_failure(const std::string& what);

 private:
  static constexpr uint32_t kSignalEvery = 16, kLongestChain = 16, kBatch = 16, kRefill = 16;
  static constexpr uint32_t kReceiveDepth = kNotices + kUnnumberedNotices + kRefill;
  // Else the slots could all be taken with no completion to come.
  static_assert(kSignalEvery + kLongestChain <= kSendDepth - kSlotsForCredit);

  void count(size_t requests, size_t bytes) {
    counters_.verbs_requests += requests;
    counters_.verbs_bytes_posted += bytes;
    ++counters_.verbs_doorbells;
  }
  void check(verbs::Posted posted) {
    if (!posted) [[unlikely]]
      note_refusal(posted.error);
  }
  void refill();
  void note_refusal(int error);
  void note_failure(const verbs::Completion& completion);

  Counters& counters_;
  uint64_t posted_ = 0, completed_ = 0, signaled_ = 0, awaited_ = 0, busy_bytes_ = 0;
  uint32_t inline_bytes_ = 0, receives_used_ = 0;
  std::string failure_;
  std::shared_ptr<Card> card_;
  verbs::CompletionQueue completions_;
  std::optional<verbs::Connector> connector_;
  verbs::QueuePair pair_;
  verbs::SendRequest<1> single_;
  verbs::SendChain<kLongestChain, 2> chain_;
  verbs::ReceiveChain<kRefill, 1> receives_;
  Rail rail_;
};

}  // namespace tutti::core
