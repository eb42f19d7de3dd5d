#include "lib/engine/transfer/send.h"

namespace tutti::core {

void Send::open(bool attaches) {
  end_.credited = 0;
  end_.room = nullptr;
  if (end_.transfer.fragment) return void(way_ = FragmentedSend(end_.transfer));
  way_ = StagedSend{};
  if (OfferedSend::offer(end_))
    way_ = OfferedSend{};
  else if (attaches && AttachedSend::offer(end_))
    way_ = AttachedSend{};
}

void Send::take_grant(const Grant& grant) {
  // Where the two ends' counts differ, staged data will show it.
  if (grant.window.bytes != end_.transfer.window() || grant.ticket >= kTickets) return;
  if (!std::holds_alternative<StagedSend>(way_)) return;
  if (!end_.contact.peer.traits.maps) {
    if (end_.lent()) way_ = WrittenSend(grant);
    return;
  }
  try {
    way_ = MappedSend(end_.link->map(grant.window, mapping_), grant.ticket);
  } catch (const Error&) {  // out of address space: staging still works
  }
}

void Send::take_credit(uint32_t consumed, bool refused) {
  const bool was_finished = finished();
  end_.credited = std::clamp(consumed, end_.credited, end_.transfer.blocks);
  if (refused && std::holds_alternative<OfferedSend>(way_)) way_ = AttachedSend{};  // which can stage its blocks
  if (auto* attached = std::get_if<AttachedSend>(&way_); attached && (refused || attached->refused()))
    attached->stage_the_rest(end_);
  end_.call.offers -= !was_finished && finished();
}

}  // namespace tutti::core
