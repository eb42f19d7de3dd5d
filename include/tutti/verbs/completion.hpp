// Completions, the queues that hold them, and the channel on which to sleep for one.
#pragma once

#include <endian.h>

#include <tutti/verbs/device.hpp>

namespace tutti::verbs {

// The fields that only a successful completion has. A view, valid while its Completion is.
class Success {
 public:
  explicit Success(const ibv_wc& raw) : raw_(&raw) {}

  // Some providers report a write with immediate as Opcode::receive: test immediate() instead.
  Opcode opcode() const { return from_raw<Opcode>(raw_->opcode); }
  // Cards leave it unset for sends and writes.
  uint32_t length() const { return raw_->byte_len; }
  Flags<CompletionFlag> flags() const { return Flags<CompletionFlag>(raw_->wc_flags); }
  // In host order. Only a receive has one, though some cards set the flag on the sender's completion too.
  std::optional<uint32_t> immediate() const {
    if (!(raw_->opcode & IBV_WC_RECV) || !flags().has(CompletionFlag::with_immediate)) return std::nullopt;
    return be32toh(raw_->imm_data);
  }
  std::optional<uint32_t> invalidated_key() const {
    if (!flags().has(CompletionFlag::with_invalidate)) return std::nullopt;
    return raw_->invalidated_rkey;
  }

  // Of a received datagram.
  uint32_t source_queue_pair() const { return raw_->src_qp; }
  uint16_t partition_index() const { return raw_->pkey_index; }
  uint16_t source_lid() const { return raw_->slid; }
  uint8_t service_level() const { return raw_->sl; }
  uint8_t path_bits() const { return raw_->dlid_path_bits; }

 private:
  const ibv_wc* raw_;
};

class Completion {
 public:
  Completion() = default;
  explicit Completion(const ibv_wc& raw) : raw_(raw) {}
  const ibv_wc& raw() const { return raw_; }

  uint64_t id() const { return raw_.wr_id; }
  Status status() const { return from_raw<Status>(raw_.status); }
  bool ok() const { return status() == Status::success; }
  uint32_t vendor_error() const { return raw_.vendor_err; }
  uint32_t queue_pair() const { return raw_.qp_num; }

  std::optional<Success> success() const& { return ok() ? std::optional(Success(raw_)) : std::nullopt; }
  void success() const&& = delete;

 private:
  ibv_wc raw_;
};
static_assert(sizeof(Completion) == sizeof(ibv_wc) && std::is_standard_layout_v<Completion>);

class CompletionChannel {
 public:
  explicit CompletionChannel(const Device& device)
      : channel_(detail::made(ibv_create_comp_channel(device.raw()), "create a completion channel")) {
    detail::never_block(descriptor());
  }
  ibv_comp_channel* raw() const { return channel_.get(); }
  int descriptor() const { return channel_->fd; }

  // Acknowledges one event and gives its queue, which is no longer armed; or null at once.
  ibv_cq* next_event() const {
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(raw(), &queue, &context) != 0) return nullptr;
    ibv_ack_cq_events(queue, 1);
    return queue;
  }
  // Null at the deadline.
  ibv_cq* wait(Deadline deadline) const {
    return detail::await(descriptor(), POLLIN, deadline) ? next_event() : nullptr;
  }

 private:
  detail::Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
};

// What a poll gave: a range of completions, or that the queue is broken.
struct Polled : std::span<const Completion> {
  bool failed;
};

class CompletionQueue {
 public:
  // Make room for every request that can be outstanding: on an error, even unsignaled ones complete.
  CompletionQueue(const Device& device, int capacity, const CompletionChannel* channel = nullptr)
      : queue_(detail::made(ibv_create_cq(device.raw(), capacity, nullptr, channel ? channel->raw() : nullptr, 0),
                            "create a completion queue")) {}
  ibv_cq* raw() const { return queue_.get(); }
  int capacity() const { return queue_->cqe; }

  Polled poll(std::span<Completion> room) const {
    const int count = ibv_poll_cq(raw(), static_cast<int>(room.size()), reinterpret_cast<ibv_wc*>(room.data()));
    return {room.first(std::max(count, 0)), count < 0};
  }
  // Asks for one event on the channel at the next completion. Poll again before sleeping: earlier ones raise none.
  [[nodiscard]] bool arm(bool solicited_only = false) const { return ibv_req_notify_cq(raw(), solicited_only) == 0; }

 private:
  detail::Owned<ibv_cq, ibv_destroy_cq> queue_;
};

}  // namespace tutti::verbs
