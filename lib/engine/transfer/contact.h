// A running call's dealings with one peer, apart from the data: whether the peer has started it, and what this rank may
// send before then.
#pragma once

#include "lib/engine/match/inbox.h"
#include "lib/engine/transfer/buffer.h"
#include "lib/engine/transfer/transfer.h"

namespace tutti::core {

class Contact;

// What all the transfers of one running call share.
struct CallState {
  CallState(Recipient& recipient, Inbox& inbox, Counters& counters, const Signature& signature)
      : recipient(recipient), inbox(inbox), counters(counters), signature(signature) {}

  // Before any arrival goes through the inbox, as it may be for this call.
  void enlist() {
    if (std::exchange(enlisted, true)) return;
    known = true;
    stream->enlist(id, recipient);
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

  Stream* stream = nullptr;
  uint64_t stream_id = 0;
  CallId id;
  std::byte* output = nullptr;    // unless it is on a GPU
  size_t* short_parts = nullptr;  // the stream's, when the call started
  Task* task = nullptr;           // null until the call has had to wait
  Contact* awaited = nullptr;
  uint64_t moves = 0;
  bool known = false, enlisted = false;  // to the stream
  bool noted = false;                    // it has sent more than data
  bool changed = false;                  // what it borrows from links or needs of them
  bool unannounced = false;              // blocks have been placed, and their receiver not told
  uint32_t offers = 0;                   // that their readers have not finished with
  std::array<Buffer, 2> buffers;         // input and output, of a bulk call
  std::vector<Grant> grants;             // for the contact that is being opened, until they are sent
};

class Contact {
 public:
  Contact(CallState& call, Peer& peer, const Transfers::With& plan, Traffic traffic)
      : call(call), peer(peer), plan(plan), budget_(peer.budget(traffic)), answers_(!plan.receives.empty()) {}

  // Anything from the peer in this call shows that it has started, and so holds nothing of it as unexpected.
  void hear() {
    heard_ = true;
    budget_.restore(std::exchange(advanced_, 0));
  }
  bool heard() const { return heard_; }
  // Once the call has sent all that it will.
  void forget() { heard_ = false; }

  bool may_send(size_t bytes) { return heard_ || budget_.affords(bytes) || request_to_send(bytes); }
  // Gives Header::charged. A peer that is sure to be heard in this call need not send a refund.
  bool charge(size_t bytes) {
    if (heard_) return false;
    budget_.charge(bytes);
    if (answers_) advanced_ += EagerBudget::cost(bytes);
    return !answers_;
  }
  void refund(size_t bytes) { peer.refund(traffic_of({.call = call.signature.call}), bytes); }

  void note(Header header, std::span<const std::byte> payload = {});
  void note(Kind kind, uint16_t transfer, std::span<const std::byte> payload = {}) {
    note(header_of(kind, transfer), payload);
  }

  // Sends `notice`, unless a credit has taken it along.
  void announce() {
    if (notice.blocks)
      note({.sequence = std::exchange(notice.blocks, 0), .transfer = notice.ticket, .kind = Kind::placed});
  }

  // Opens a transfer's place in the caller's buffer to the peer, if its kind and the link allow.
  bool expose(const Transfer& transfer, Window& window);
  bool attach(const Transfer& transfer, Window& window);
  bool exposed() const { return exposed_; }  // the peer may read or write the caller's buffers

  // Both give false, for the convenience of a step that cannot go on.
  bool await() {
    call.awaited = this;
    awaited_ = true;
    return false;
  }
  bool await_room() {
    call.changed = lacks_room_ = true;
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
  const Transfers::With& plan;
  Delivery delivery;
  Placed notice{};  // only within one step

 private:
  Header header_of(Kind kind, uint16_t transfer) const {
    return {call.stream_id, call.signature.shape, call.id.sequence, call.signature.call, transfer, 0, 0, kind};
  }
  bool request_to_send(size_t bytes);

  EagerBudget& budget_;
  size_t advanced_ = 0;  // charged, and to be restored on hearing
  const bool answers_;
  bool heard_ = false, requested_ = false, exposed_ = false, lacks_room_ = false, awaited_ = false;
  Node<Task> for_room_;
};

// What the ways have in common, at either end of a transfer.
struct TransferEnd {
  TransferEnd(const Transfer& transfer, Contact& contact)
      : header{0, transfer.shape, 0, contact.call.signature.call, transfer.number, static_cast<uint32_t>(transfer.last),
               0, Kind::data},
        transfer(transfer),
        contact(contact),
        call(contact.call) {}

  Header header_of(Kind kind) const {
    return {call.stream_id, header.shape, call.id.sequence, header.call, header.transfer, 0, 0, kind};
  }
  const Buffer* buffer() const { return transfer.buffer < 0 ? nullptr : &call.buffers[transfer.buffer]; }
  std::byte* home(uint32_t block) const { return buffer()->data() + transfer.offset + block * transfer.stride; }
  // Of a buffer that a card may read until the call ends; or null.
  Region* lent() const { return transfer.lendable ? buffer()->region() : nullptr; }

  Header header;  // of its data
  const Transfer& transfer;
  Contact& contact;
  CallState& call;
  CurrentLink link;
};

struct SendEnd : TransferEnd {
  using TransferEnd::TransferEnd;
  void count(size_t bytes) const {
    call.counters.bytes_sent += bytes;
    ++call.counters.data_messages;
  }
  void offer(Kind kind, const Window& window) const {
    call.grants.push_back({window});
    const auto all = std::as_bytes(std::span(call.grants));
    contact.note(header_of(kind), all.first(all.size() - sizeof(Grant) + sizeof window));
    call.grants.clear();
    call.counters.bytes_sent += transfer.total();
    ++call.offers;
  }

  std::byte* room = nullptr;  // for the block in hand
  uint32_t credited = 0;      // blocks that the receiver has consumed
};

struct ReceiveEnd : TransferEnd {
  using TransferEnd::TransferEnd;
  void credit(uint32_t consumed, Kind kind = Kind::credit) const {
    contact.note(kind, transfer.number, as_payload(Credit{consumed, std::exchange(contact.notice, {})}));
  }

  uint32_t arrived = 0;  // blocks
};

}  // namespace tutti::core
