#include "lib/memory/mapped_ranges.h"

#include <sys/mman.h>
#include <unistd.h>

namespace tutti::core {
namespace {

constexpr size_t kMostInProcess = 16384;  // a quarter of the mappings that Linux usually allows

// By its guard page, without touching that.
bool freed(int arena, uint64_t offset, const Mapping& mapping) {
  const auto guard = static_cast<off_t>(offset + mapping.size() - page_size());
  return lseek(arena, guard, SEEK_DATA) != guard;
}

}  // namespace

// Each new mapping has two old ones looked at, so those of freed blocks stay about as few as the others. At the limit
// the choice is random too, so a program that cycles through more blocks slows down by degrees.
const std::shared_ptr<Mapping>& MappedRanges::find_or_map(int arena, ArenaRange range) {
  if (const auto known = by_offset_.find(range.offset); known != by_offset_.end()) return known->second;
  for (int looks = 0; looks < 2 && !offsets_.empty(); ++looks) {
    uint64_t& offset = offsets_[random_() % offsets_.size()];
    if (in_process < kMostInProcess && !freed(arena, offset, *by_offset_.at(offset))) continue;
    by_offset_.erase(std::exchange(offset, offsets_.back()));
    offsets_.pop_back();
    --in_process;
  }
  if (offsets_.size() == offsets_.capacity()) offsets_.reserve(2 * offsets_.size() + 1);
  const auto added = by_offset_.emplace(range.offset, std::make_shared<Mapping>(arena, range.offset, range.bytes));
  madvise(added.first->second->data(), range.bytes, MADV_DONTDUMP);
  offsets_.push_back(range.offset);
  ++in_process;
  return added.first->second;
}

}  // namespace tutti::core
