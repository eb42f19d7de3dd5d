#include "lib/engine/transfer/receive.h"

namespace tutti::core {

// False if the arrival has failed the communicator, as one that shows a mismatch in an earlier call does.
[[gnu::noinline]] bool Receive::pass_on(const Arrival& arrival) {
  CallState& call = end_.call;
  try {
    call.enlist();
  } catch (...) {
    call.matching->group->fail_on_exception();
  }
  call.inbox.dispatch(end_.peer_call.peer, arrival);
  return !call.matching->group->failed();
}

bool Receive::fetch(uint32_t block) {
  const auto* cma = std::get_if<CmaReceive>(&rest_);
  if (!cma) return false;
  if (cma->fetch(block)) return true;
  rest_.emplace<AllEager>();
  eager_.begin_at(block);
  return false;
}

std::optional<Grant> Receive::open() {
  if (end_.transfer.attachable) end_.link->mappings()->allow_attaching();
  if (!end_.transfer.placeable || !end_.buffer()->region()) return {};
  const std::optional<Grant> grant = rest_.emplace<PutReceive>(end_).grant();
  if (!grant) rest_.emplace<AllEager>();
  return grant;
}

bool Receive::take_data(const Payload& payload) {
  const uint32_t block = end_.arrived;
  if (block >= end_.transfer.blocks || block != eager_.count() || eager_.full()) return false;
  if (payload.bytes != end_.transfer.size(block)) return false;
  eager_.keep(end_, payload);
  if (payload.lender) end_.peer_call.peer.lend(eager_);
  return true;
}

bool Receive::take_fragment(const Payload& payload) {
  const size_t bytes = end_.transfer.size(end_.arrived);
  if (!end_.transfer.fragment || end_.arrived >= end_.transfer.blocks || eager_.full()) return false;
  if (!fragments_.add(payload, bytes)) return false;
  if (fragments_.filled() == bytes) eager_.keep(end_, fragments_.take());
  return true;
}

std::optional<Window> Receive::offered(const Payload& payload) const {
  if (!end_.link->mappings() || !end_.transfer.large || end_.arrived) return {};
  if (payload.bytes % sizeof(Grant) != sizeof(Window)) return {};
  const auto window = Payload{payload.data + payload.bytes - sizeof(Window)}.read<Window>();
  return window.bytes == end_.transfer.window() ? std::optional(window) : std::nullopt;
}

bool Receive::take_offer(const Payload& payload) try {
  const std::optional<Window> window = offered(payload);
  const std::byte* mapped = window ? end_.link->mappings()->map(*window, mapping_) : nullptr;
  if (mapped) rest_.emplace<GetReceive>(end_, mapped, *mapping_);
  return mapped != nullptr;
} catch (const Error& error) {
  if (error.status() != TUTTI_ERR_RESOURCE) throw;
  end_.credit(0, MessageKind::refusal);  // out of address space or descriptors: staging still works
  return true;
}

bool Receive::take_attachment(const Payload& payload) {
  const std::optional<Window> window = offered(payload);
  if (window) rest_.emplace<CmaReceive>(end_, *window);
  return window.has_value();
}

bool Receive::take_short(const Header& header, const Payload& payload) {
  const Transfer& transfer = end_.transfer;
  const size_t count = Signature{header.shape, header.call}.count(),
               most = Signature{transfer.shape, end_.header.call}.count();
  if (!transfer.slot || count > most || (most && !end_.call.output)) return false;
  if (header.kind != MessageKind::data) return end_.credit(0, MessageKind::refusal), true;
  const size_t bytes = most ? transfer.total() / most * count : 0;
  auto* way = std::get_if<ShortReceive>(&rest_);
  if (!way) way = &rest_.emplace<ShortReceive>(end_, bytes);
  if (!way->add(payload)) return false;
  if (!way->whole()) return true;
  if (end_.call.short_parts && count < most) end_.call.short_parts[transfer.slot->part] = bytes;
  if (transfer.blocks > 1) return end_.arrived = transfer.blocks, true;
  // A call that is not a bulk one reads only eager blocks.
  auto* const copy = new std::byte[transfer.last];
  std::copy_n(way->data(0), transfer.last, copy);
  eager_.keep(end_, {copy, nullptr, 0, static_cast<uint32_t>(transfer.last)});
  return true;
}

void Receive::park() {
  if (!eager_.holds_any() || eager_.among_borrowers.is_linked()) return;
  end_.peer_call.peer.lend(eager_);
  end_.peer_call.peer.relieve();
}

void Receive::close() {
  eager_.close();
  end_.arrived = 0;
  fragments_ = {};
  // emplace() ends in a checked get, and closing must not throw.
  std::destroy_at(&rest_);
  std::construct_at(&rest_);
}

}  // namespace tutti::core
