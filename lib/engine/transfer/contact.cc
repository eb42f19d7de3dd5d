#include "lib/engine/transfer/contact.h"

namespace tutti::core {

void Contact::note(Header header, std::span<const std::byte> payload) {
  call.noted = true;
  delivery.add_note(peer.note(header, payload));
}

// True if the peer turns out to have started, or to have sent a refund.
bool Contact::request_to_send(size_t bytes) {
  call.drain(peer);
  if (heard_ || budget_.affords(bytes)) return true;
  // Data would overtake it in the backlog, and a request that comes after its call has ended shows a mismatch.
  requested_ = requested_ || peer.try_note(header_of(Kind::request_to_send, 0));
  return requested_ ? await() : await_room();
}

bool Contact::expose(const Transfer& transfer, Window& window) {
  const Buffer& buffer = call.buffers[transfer.buffer];
  if (buffer.kind() < (peer.traits.maps ? MemoryKind::shared : MemoryKind::registered)) return false;
  if (!peer.link->expose(*buffer.region(), {buffer.data() + transfer.offset, transfer.window()}, window)) return false;
  return exposed_ = true;
}

bool Contact::attach(const Transfer& transfer, Window& window) {
  const std::byte* buffer = call.buffers[transfer.buffer].data();
  if (!buffer || !peer.link->attach({buffer + transfer.offset, transfer.window()}, window)) return false;
  return exposed_ = true;
}

bool Contact::park() {
  if (!std::exchange(lacks_room_, false)) return peer.for_room.leave(for_room_), false;
  peer.wait(&Peer::for_room, for_room_, *call.task);
  return true;
}

void Contact::make_room(bool moved) {
  if (std::exchange(awaited_, false) && !moved && peer.traits.maps && peer.link->congested()) peer.spill();
}

void Contact::stop() {
  peer.for_room.leave(for_room_);
  delivery.cut_short(peer);
}

void Contact::close() {
  hear();
  peer.for_room.leave(for_room_);
  delivery.reset(peer);
  notice = {};
  heard_ = requested_ = exposed_ = lacks_room_ = false;
}

}  // namespace tutti::core
