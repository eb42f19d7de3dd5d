#include "lib/transport/verbs/rings.h"

#include <sys/mman.h>

#include <set>

namespace tutti::core {

Rings::Rings(size_t bytes, Lanes lanes, const PinBudget& budget, PinBudget::Sums cost)
    : charge_(budget, cost), bytes_(bytes), memory_(nullptr, {2 * bytes}) {
  void* mapped = mmap(nullptr, 2 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) fail_system(text("map ", size_text(2 * bytes), " for a verbs link"));
  memory_.reset(static_cast<std::byte*>(mapped));
  const std::span memory(memory_.get(), 2 * bytes);
  // A fork would copy every pinned page, for a child that has no use for them.
  madvise(mapped, memory.size(), MADV_DONTFORK);
  place_on_node(memory, lanes.front()->card()->node);
  for (const auto& lane : lanes)
    regions_.try_emplace(lane->card().get(), lane->card()->domain, memory, kWritableByPeer);
}

// Another library may have pinned what the budget counted on, so this settles for less.
std::unique_ptr<Rings> Rings::grown(size_t longest_record, Lanes lanes, const PinBudget& budget) {
  std::set<const Card*> cards;
  for (const auto& lane : lanes) cards.insert(lane->card().get());
  size_t records = budget.affordable_ring(LockedMemory::now(), cards.size());
  for (;; records = std::max(records / 2, kLeastRing)) {
    try {
      return std::make_unique<Rings>(records * longest_record, lanes, budget, budget.growth(cards.size(), records));
    } catch (const verbs::Error& error) {
      if (error.code().value() != ENOMEM) throw;
      if (records == kLeastRing) fail(TUTTI_ERR_RESOURCE, "cannot pin its rings: ", LockedMemory::now().advice());
    }
  }
}

const verbs::MemoryRegion& Rings::region(const Card& card) const { return regions_.at(&card); }

void Rings::Unmap::operator()(std::byte* memory) const { munmap(memory, bytes); }

}  // namespace tutti::core
