// A running call's dealings with one peer, apart from the data: whether the peer has started it, and what this rank may
// send before then.
#pragma once

#include "lib/engine/match/inbox.h"
#include "lib/engine/transfer/buffer.h"
#include "lib/engine/transfer/transfer.h"

namespace tutti::core {

class PeerCallState;

// What all the transfers of one running call share.
struct CallState {
  CallState(Recipient& recipient, Inbox& inbox, Counters& counters, const Signature& signature)
      : recipient(recipient), inbox(inbox), counters(counters), signature(signature) {}

  // What the match context does with an arrival for this call. It only ever moves down this list, until the call ends.
  enum class Registration : uint8_t {
    none,      // takes it for a mismatch, so no other call may read a link
    held,      // keeps it
    enlisted,  // hands it to the recipient
  };
  void hold() {
    if (registration == Registration::none) registration = Registration::held, matching->hold(id);
  }
  void enlist() {
    if (std::exchange(registration, Registration::enlisted) != Registration::enlisted) matching->enlist(id, recipient);
  }
  void drain(Peer& peer) {
    enlist();
    inbox.drain(peer);
  }
  void wake() {
    ++moves;
    if (task) task->wake();
  }

  Recipient& recipient;
  Inbox& inbox;
  Counters& counters;
  const Signature signature;

  MatchContext* matching = nullptr;
  uint64_t context_id = 0;
  CallId id;
  std::byte* output = nullptr;    // unless it is on a GPU
  size_t* short_parts = nullptr;  // the match context's, when the call started
  Task* task = nullptr;           // null until the call has had to wait
  PeerCallState* awaited = nullptr;
  uint64_t moves = 0;
  Registration registration = Registration::none;
  bool sent_control = false;          // it has sent more than data
  bool changed = false;               // what it borrows from links or needs of them
  bool unannounced = false;           // blocks have been put, and their receiver not told
  uint32_t offers = 0;                // that their readers have not finished with
  std::array<UserBuffer, 2> buffers;  // input and output, of a bulk call
  std::vector<Grant> grants;          // for the peer that is being opened, until they are sent
};

class PeerCallState {
 public:
  PeerCallState(CallState& call, Peer& peer, const Transfers::WithPeer& plan, Traffic traffic)
      : call(call), peer(peer), plan(plan), budget_(peer.budget(traffic)), answers_(!plan.receives.empty()) {}

  // Anything from the peer in this call shows that it has started, and so holds nothing of it as unexpected.
  void hear() {
    start_ = Start::heard;
    budget_.restore(std::exchange(advanced_, 0));
  }
  bool heard() const { return start_ == Start::heard; }
  // Once the call has sent all that it will.
  void forget() { start_ = Start::unknown; }

  bool may_send(size_t bytes) { return heard() || budget_.affords(bytes) || request_to_send(bytes); }
  // Gives Header::charged. A peer that is sure to be heard in this call need not send a refund.
  bool charge(size_t bytes) {
    if (heard()) return false;
    budget_.charge(bytes);
    if (answers_) advanced_ += EagerBudget::cost(bytes);
    return !answers_;
  }
  void refund(size_t bytes) { peer.refund(traffic_of({.call = call.signature.call}), bytes); }

  void send_control(Header header, std::span<const std::byte> payload = {});
  void send_control(MessageKind kind, uint16_t transfer, std::span<const std::byte> payload = {}) {
    send_control(header_of(kind, transfer), payload);
  }

  // Sends `notice`, unless a credit has taken it along.
  void announce() {
    if (unreported.blocks)
      send_control({.sequence = std::exchange(unreported.blocks, 0),
                    .transfer = unreported.window_id,
                    .kind = MessageKind::put});
  }

  // Opens a transfer's place in the caller's buffer to the peer, if its kind and the link allow.
  bool expose(const Transfer& transfer, Window& window);
  bool attach(const Transfer& transfer, Window& window);
  bool exposed() const { return exposed_; }  // the peer may read or write the caller's buffers

  // Both give false, for the convenience of a step that cannot go on.
  bool await() {
    call.awaited = this;
    blocked_ = std::max(blocked_, Blocked::on_peer);
    return false;
  }
  bool await_room() {
    call.changed = true;
    blocked_ = Blocked::for_room;
    return await();
  }
  // After each turn: queues for room if the turn lacked it. True if it did.
  bool park();
  // After a turn: if that waited for the peer, whose link is short of room, copies out what this rank holds of it.
  void make_room(bool moved);
  // After a failure: leaves the peer's queues to other calls.
  void stop();
  void close();

  CallState& call;
  Peer& peer;
  const Transfers::WithPeer& plan;
  Delivery delivery;
  PutCount unreported{};  // only within one step

 private:
  enum class Start : uint8_t { unknown, asked, heard };    // whether the peer has started the call
  enum class Blocked : uint8_t { no, on_peer, for_room };  // in this turn

  Header header_of(MessageKind kind, uint16_t transfer) const {
    return {call.context_id, call.signature.shape, call.id.sequence, call.signature.call, transfer, 0, 0, kind};
  }
  bool request_to_send(size_t bytes);

  EagerBudget& budget_;
  size_t advanced_ = 0;  // charged, and to be restored on hearing
  const bool answers_;
  Start start_ = Start::unknown;
  Blocked blocked_ = Blocked::no;
  bool exposed_ = false;
  Node<Task> for_room_;
};

// What the ways have in common, at either end of a transfer.
struct TransferEnd {
  TransferEnd(const Transfer& transfer, PeerCallState& peer_call)
      : header{0,
               transfer.shape,
               0,
               peer_call.call.signature.call,
               transfer.number,
               static_cast<uint32_t>(transfer.last),
               0,
               MessageKind::data},
        transfer(transfer),
        peer_call(peer_call),
        call(peer_call.call) {}

  Header header_of(MessageKind kind) const {
    return {call.context_id, header.shape, call.id.sequence, header.call, header.transfer, 0, 0, kind};
  }
  const UserBuffer* buffer() const { return transfer.buffer < 0 ? nullptr : &call.buffers[transfer.buffer]; }
  std::byte* home(uint32_t block) const { return buffer()->data() + transfer.offset + block * transfer.stride; }
  // Of a buffer that a card may read until the call ends; or null.
  Region* lent() const { return transfer.lendable ? buffer()->region() : nullptr; }

  Header header;  // of its data
  const Transfer& transfer;
  PeerCallState& peer_call;
  CallState& call;
  CurrentLink link;
};

struct SendEnd : TransferEnd {
  using TransferEnd::TransferEnd;
  void count(size_t bytes) const {
    call.counters.bytes_sent += bytes;
    ++call.counters.data_messages;
  }
  void offer(MessageKind kind, const Window& window) const {
    call.grants.push_back({window});
    const auto all = std::as_bytes(std::span(call.grants));
    peer_call.send_control(header_of(kind), all.first(all.size() - sizeof(Grant) + sizeof window));
    call.grants.clear();
    call.counters.bytes_sent += transfer.total();
    ++call.offers;
  }

  std::byte* room = nullptr;  // for the block in hand
  uint32_t credited = 0;      // blocks that the receiver has consumed
};

struct ReceiveEnd : TransferEnd {
  using TransferEnd::TransferEnd;
  void credit(uint32_t consumed, MessageKind kind = MessageKind::credit) const {
    peer_call.send_control(kind, transfer.number,
                           as_payload(Credit{consumed, std::exchange(peer_call.unreported, {})}));
  }

  uint32_t arrived = 0;  // blocks
};

}  // namespace tutti::core
