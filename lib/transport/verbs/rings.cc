#include "lib/transport/verbs/rings.h"

#include <sys/mman.h>

namespace tutti::core {

Rings::Rings(size_t bytes, std::span<const std::shared_ptr<Card>> cards)
    : bytes_(bytes), memory_(nullptr, {2 * bytes}) {
  void* mapped = mmap(nullptr, 2 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) fail_system(text("map ", size_text(2 * bytes), " for a verbs link"));
  memory_.reset(static_cast<std::byte*>(mapped));
  const std::span memory(memory_.get(), 2 * bytes);
  // A fork would copy every pinned page, for a child that has no use for them.
  madvise(mapped, memory.size(), MADV_DONTFORK);
  Machine::here().place(memory, cards.front()->node);
  for (const auto& card : cards) regions_.try_emplace(card.get(), card->domain, memory, kWritableByPeer);
}

const verbs::MemoryRegion& Rings::region(const Card& card) const { return regions_.at(&card); }

void Rings::Unmap::operator()(std::byte* memory) const { munmap(memory, bytes); }

}  // namespace tutti::core
