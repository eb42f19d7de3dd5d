#include "lib/engine/transfer/peer_call.h"

namespace tutti::core {

void PeerCallState::send_control(Header header, std::span<const std::byte> payload) {
  call.sent_control = true;
  delivery.add_control(peer.send_control(header, payload));
}

// True if the peer turns out to have started, or to have sent a refund.
bool PeerCallState::request_to_send(size_t bytes) {
  call.drain(peer);
  if (heard() || budget_.affords(bytes)) return true;
  // Data would overtake it in the backlog, and a request that comes after its call has ended shows a mismatch.
  if (start_ == Start::unknown && peer.try_send_control(header_of(MessageKind::request_to_send, 0)))
    start_ = Start::asked;
  return start_ == Start::asked ? await() : await_room();
}

bool PeerCallState::expose(const Transfer& transfer, Window& window) {
  const UserBuffer& buffer = call.buffers[transfer.buffer];
  RemoteMemory* const memory = peer.link->remote_memory();
  if (!buffer.region() || !memory) return false;
  if (!memory->expose(*buffer.region(), {buffer.data() + transfer.offset, transfer.window()}, window)) return false;
  return exposed_ = true;
}

bool PeerCallState::attach(const Transfer& transfer, Window& window) {
  const std::byte* buffer = call.buffers[transfer.buffer].data();
  if (!buffer || !peer.link->mappings()->attach({buffer + transfer.offset, transfer.window()}, window)) return false;
  return exposed_ = true;
}

bool PeerCallState::park() {
  if (blocked_ != Blocked::for_room) return peer.for_room.leave(for_room_), false;
  blocked_ = Blocked::on_peer;
  peer.wait(&Peer::for_room, for_room_, *call.task);
  return true;
}

void PeerCallState::make_room(bool moved) {
  const bool waited = std::exchange(blocked_, Blocked::no) != Blocked::no;
  if (waited && !moved && peer.traits.shared_slots && peer.link->congested()) peer.copy_out();
}

void PeerCallState::stop() {
  peer.for_room.leave(for_room_);
  delivery.cut_short(peer);
}

void PeerCallState::close() {
  hear();
  peer.for_room.leave(for_room_);
  delivery.reset(peer);
  unreported = {};
  start_ = Start::unknown;
  blocked_ = Blocked::no;
  exposed_ = false;
}

}  // namespace tutti::core
