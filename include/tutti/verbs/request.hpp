// Work requests and chains of them, as values. They hold their scatter lists, and the pointers between the raw structs
// are set only by raw(), so any of them can be copied, changed and posted again. None allocates.
#pragma once

#include <tutti/verbs/memory.hpp>

namespace tutti::verbs {
namespace detail {

template <size_t kPieces>
class ScatterList {
 public:
  // An empty slice is left out, since some cards take a length of 0 for 2 GiB.
  void add(const Slice& slice, int& count) {
    if (slice.size() == 0) return;
    if (static_cast<size_t>(count) >= kPieces) throw std::length_error("the scatter list of a request is full");
    pieces_[count++] = slice.raw();
  }
  ibv_sge* data() { return pieces_.data(); }

 private:
  std::array<ibv_sge, kPieces> pieces_{};
};

}  // namespace detail

template <size_t kPieces = 1>
class ReceiveRequest {
 public:
  ReceiveRequest& id(uint64_t id) {
    raw_.wr_id = id;
    return *this;
  }
  ReceiveRequest& add(const Slice& slice) {
    pieces_.add(slice, raw_.num_sge);
    return *this;
  }
  ReceiveRequest& clear_slices() {
    raw_.num_sge = 0;
    return *this;
  }
  ibv_recv_wr& raw(ibv_recv_wr* next = nullptr) {
    raw_.sg_list = pieces_.data();
    raw_.next = next;
    return raw_;
  }

 private:
  ibv_recv_wr raw_{};
  detail::ScatterList<kPieces> pieces_;
};

// Choose an operation, then add() its local memory. Slices that outgrow the remote range throw std::out_of_range.
template <size_t kPieces = 1>
class SendRequest {
 public:
  SendRequest() { raw_.opcode = IBV_WR_SEND; }

  SendRequest& send() { return operation(IBV_WR_SEND); }
  SendRequest& send(uint32_t immediate) { return operation(IBV_WR_SEND_WITH_IMM).immediate(immediate); }
  // Also revokes a window of the receiver's.
  SendRequest& send_and_invalidate(uint32_t key) {
    raw_.invalidate_rkey = key;
    return operation(IBV_WR_SEND_WITH_INV);
  }
  SendRequest& write(const RemotePointer& to) { return transfer(IBV_WR_RDMA_WRITE, to); }
  SendRequest& write(const RemotePointer& to, uint32_t immediate) {
    return transfer(IBV_WR_RDMA_WRITE_WITH_IMM, to).immediate(immediate);
  }
  SendRequest& read(const RemotePointer& from) { return transfer(IBV_WR_RDMA_READ, from); }

  // Both put the word's old value in an 8-byte slice.
  SendRequest& compare_and_swap(const RemotePointer& word, uint64_t expected, uint64_t desired) {
    return atomic(IBV_WR_ATOMIC_CMP_AND_SWP, word, expected, desired);
  }
  SendRequest& fetch_and_add(const RemotePointer& word, uint64_t addend) {
    return atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, word, addend, 0);
  }

  // The region needs Access::bind_window. Gives the window a new key: see its remote().
  SendRequest& bind(MemoryWindow& window, const MemoryRegion& region, size_t offset, size_t length,
                    Flags<Access> access) {
    const RemotePointer& range = window.aim(region.remote().slice(offset, length));
    raw_.bind_mw = {window.raw(), range.key, {region.raw(), range.address, range.length, access.raw()}};
    return clear_slices().operation(IBV_WR_BIND_MW, 0);
  }
  SendRequest& invalidate(uint32_t key) {
    raw_.invalidate_rkey = key;
    return clear_slices().operation(IBV_WR_LOCAL_INV, 0);
  }

  SendRequest& add(const Slice& slice) {
    detail::check_range(0, bytes_ + slice.size(), limit_);
    pieces_.add(slice, raw_.num_sge);
    bytes_ += slice.size();
    return *this;
  }
  SendRequest& clear_slices() {
    raw_.num_sge = 0;
    bytes_ = 0;
    return *this;
  }
  SendRequest& id(uint64_t id) {
    raw_.wr_id = id;
    return *this;
  }
  SendRequest& flags(Flags<SendFlag> flags) {
    raw_.send_flags = flags.raw();
    return *this;
  }
  // Addresses a send on a UD queue pair.
  SendRequest& to(const AddressHandle& address, uint32_t queue_pair, uint32_t queue_key) {
    raw_.wr.ud = {address.raw(), queue_pair, queue_key};
    return *this;
  }
  // Names the receiving shared queue on an XRC queue pair.
  SendRequest& remote_shared_queue(uint32_t number) {
    raw_.qp_type.xrc.remote_srqn = number;
    return *this;
  }

  Flags<SendFlag> flags() const { return Flags<SendFlag>(raw_.send_flags); }
  uint64_t bytes() const { return bytes_; }
  ibv_send_wr& raw(ibv_send_wr* next = nullptr) {
    raw_.sg_list = pieces_.data();
    raw_.next = next;
    return raw_;
  }

 private:
  SendRequest& operation(ibv_wr_opcode opcode, uint64_t limit = UINT64_MAX) {
    detail::check_range(0, bytes_, limit);
    limit_ = limit;
    raw_.opcode = opcode;
    return *this;
  }
  SendRequest& immediate(uint32_t value) {
    raw_.imm_data = htobe32(value);
    return *this;
  }
  SendRequest& transfer(ibv_wr_opcode opcode, const RemotePointer& remote) {
    operation(opcode, remote.length);
    raw_.wr.rdma.remote_addr = remote.address;
    raw_.wr.rdma.rkey = remote.key;
    return *this;
  }
  SendRequest& atomic(ibv_wr_opcode opcode, const RemotePointer& word, uint64_t operand, uint64_t swap) {
    if (word.address % 8 != 0)
      throw std::invalid_argument("the word of an atomic operation must be aligned to 8 bytes");
    operation(opcode, word.slice(0, 8).length);
    raw_.wr.atomic = {word.address, operand, swap, word.key};
    return *this;
  }

  ibv_send_wr raw_{};
  detail::ScatterList<kPieces> pieces_;
  uint64_t bytes_ = 0, limit_ = UINT64_MAX;
};

// An operation on the tag list of a tag-matching shared receive queue.
template <size_t kPieces = 1>
class TagRequest {
 public:
  // Messages whose tag equals `tag` under `mask` land in the slices, and complete with `receive_id`.
  TagRequest& add_tag(uint64_t tag, uint64_t mask, uint64_t receive_id) {
    raw_.opcode = IBV_WR_TAG_ADD;
    raw_.tm.add.tag = tag;
    raw_.tm.add.mask = mask;
    raw_.tm.add.recv_wr_id = receive_id;
    return *this;
  }
  TagRequest& delete_tag(uint32_t handle) {
    raw_.opcode = IBV_WR_TAG_DEL;
    raw_.tm.handle = handle;
    return *this;
  }
  // Only reports the count of unexpected messages.
  TagRequest& sync(uint32_t handled) {
    raw_.opcode = IBV_WR_TAG_SYNC;
    return unexpected(handled);
  }
  // Tells the card, with any operation, how many unexpected messages software has handled.
  TagRequest& unexpected(uint32_t handled) {
    raw_.flags |= IBV_OPS_TM_SYNC;
    raw_.tm.unexpected_cnt = handled;
    return *this;
  }
  TagRequest& add(const Slice& slice) {
    pieces_.add(slice, raw_.tm.add.num_sge);
    return *this;
  }
  TagRequest& id(uint64_t id) {
    raw_.wr_id = id;
    return *this;
  }
  TagRequest& signaled() {
    raw_.flags |= IBV_OPS_SIGNALED;
    return *this;
  }

  // Set by posting add_tag().
  uint32_t handle() const { return raw_.tm.handle; }
  ibv_ops_wr& raw(ibv_ops_wr* next = nullptr) {
    raw_.tm.add.sg_list = pieces_.data();
    raw_.next = next;
    return raw_;
  }

 private:
  ibv_ops_wr raw_{};
  detail::ScatterList<kPieces> pieces_;
};

// Requests that are posted together, with one doorbell.
template <class Request, size_t kCapacity>
class Chain {
 public:
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  bool full() const { return size_ == kCapacity; }
  Request& operator[](size_t index) { return requests_[index]; }
  Request& back() { return requests_[size_ - 1]; }

  Request& append(const Request& request = {}) {
    if (full()) throw std::length_error("the chain of requests is full");
    return requests_[size_++] = request;
  }
  void clear() { size_ = 0; }
  // Removes the requests that a failed post did send, so that the rest can be posted again.
  void drop_front(size_t count) {
    count = std::min(count, size_);
    if (count != 0) std::copy(requests_.begin() + count, requests_.begin() + size_, requests_.begin());
    size_ -= count;
  }

  // The first of the linked structs; null if there are none.
  auto* raw() {
    decltype(&requests_[0].raw()) first = nullptr;
    for (size_t at = size_; at-- > 0;) first = &requests_[at].raw(first);
    return first;
  }

 private:
  size_t size_ = 0;
  std::array<Request, kCapacity> requests_;
};

template <size_t kCapacity, size_t kPieces = 1>
using SendChain = Chain<SendRequest<kPieces>, kCapacity>;
template <size_t kCapacity, size_t kPieces = 1>
using ReceiveChain = Chain<ReceiveRequest<kPieces>, kCapacity>;
template <size_t kCapacity, size_t kPieces = 1>
using TagChain = Chain<TagRequest<kPieces>, kCapacity>;

// After a failure the first `count` requests are live all the same.
struct [[nodiscard]] Posted {
  int error;
  size_t count;

  explicit operator bool() const { return error == 0; }
  void or_throw() const {
    if (error != 0) throw Error(error, "post request " + std::to_string(count + 1));
  }
};

namespace detail {

template <class Queue, class Raw>
Posted post(int (*verb)(Queue*, Raw*, Raw**), Queue* queue, Raw* first, size_t count) {
  Raw* refused = nullptr;
  const int error = first ? verb(queue, first, &refused) : 0;
  if (error == 0) [[likely]]
    return {0, count};
  // A provider that names no request has queued them all, and failed at the doorbell.
  size_t accepted = 0;
  for (const Raw* at = first; at && at != refused; at = at->next) ++accepted;
  return {error > 0 ? error : errno, accepted};
}

}  // namespace detail
}  // namespace tutti::verbs
