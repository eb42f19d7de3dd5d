#include "lib/engine/transfer/send.h"

namespace tutti::core {

void Send::open(bool attaches) {
  end_.credited = 0;
  end_.room = nullptr;
  if (end_.transfer.fragment) return void(way_ = FragmentedSend(end_.transfer));
  way_ = EagerSend{};
  if (GetSend::offer(end_))
    way_ = GetSend{};
  else if (attaches && CmaSend::offer(end_))
    way_ = CmaSend{};
}

void Send::take_grant(const Grant& grant) {
  // Where the two ends' counts differ, eager data will show it.
  if (grant.window.bytes != end_.transfer.window() || grant.window_id >= kWindowIds) return;
  if (!std::holds_alternative<EagerSend>(way_)) return;
  if (!end_.link->mappings()) {
    if (end_.lent()) way_ = RdmaPutSend(grant);
    return;
  }
  try {
    way_ = MappedPutSend(end_.link->mappings()->map(grant.window, mapping_), grant.window_id);
  } catch (const Error&) {  // out of address space: staging still works
  }
}

void Send::take_credit(uint32_t consumed, bool refused) {
  const bool was_finished = finished();
  end_.credited = std::clamp(consumed, end_.credited, end_.transfer.blocks);
  if (refused && std::holds_alternative<GetSend>(way_)) way_ = CmaSend{};  // which can stage its blocks
  if (auto* cma = std::get_if<CmaSend>(&way_); cma && (refused || cma->refused())) cma->stage_the_rest(end_);
  end_.call.offers -= !was_finished && finished();
}

}  // namespace tutti::core
