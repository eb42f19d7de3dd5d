#include "lib/memory/region.h"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <map>

#include "lib/memory/registration_cache.h"

namespace tutti::core {
namespace {

// Regions of like size are neighbours, so that a search knows how far back one that holds an address can start.
using SizedStart = std::pair<size_t, uintptr_t>;
SizedStart sized_start(std::span<std::byte> memory) {
  return {std::bit_floor(memory.size()), reinterpret_cast<uintptr_t>(memory.data())};
}

struct RegionTable {
  std::mutex mutex;
  std::map<const std::byte*, std::shared_ptr<Region>> allocated;  // these cannot overlap
  std::multimap<SizedStart, std::shared_ptr<Region>> registered;  // these can
  std::map<const Region*, decltype(registered)::iterator> handles;
};

// Never destroyed, so that memory can be freed from the destructor of a static object.
RegionTable& table() {
  static RegionTable* const instance = [] {
    const auto unlock = [] { table().mutex.unlock(); };
    pthread_atfork([] { table().mutex.lock(); }, unlock, unlock);
    return new RegionTable;
  }();
  return *instance;
}

bool holds(const Region& region, const std::byte* data, size_t bytes) {
  const size_t offset = data - region.memory().data();
  return offset <= region.memory().size() && bytes <= region.memory().size() - offset;
}

}  // namespace

Region::Region(std::span<std::byte> memory, std::shared_ptr<SharedPages> segment)
    : segment_(std::move(segment)), memory_(memory) {
  ++segment_->regions;
}

Region::~Region() {
  pins_.clear();
  if (segment_) --segment_->regions;
}

std::shared_ptr<void> Region::pin(const void* device, const std::function<std::shared_ptr<void>()>& make) {
  const std::lock_guard lock(mutex_);
  if (const size_t now = generation(); std::exchange(pins_generation_, now) != now) pins_.clear();
  for (const Pin& pin : pins_)
    if (pin.device == device) return pin.made;
  return pins_.emplace_back(Pin{device, make()}).made;
}

bool Region::needs_pinning(const void* device) {
  const std::lock_guard lock(mutex_);
  std::erase_if(pins_, [&](const Pin& pin) {
    return pin.device == device && !pin.made && (pin.released != pins_released || Clock::now() - pin.when > 1s);
  });
  return pins_generation_ != generation() || !std::ranges::count(pins_, device, &Pin::device);
}

void Region::unpin(const void* device) {
  const std::lock_guard lock(mutex_);
  std::erase_if(pins_, [&](const Pin& pin) { return pin.device == device; });
}

void Region::withdraw(std::span<std::byte> part) {
  if (!segment_) return;
  region_source.load()->withdraw(*segment_, part);
  const std::lock_guard lock(mutex_);
  pins_.clear();
}

void add_region(std::shared_ptr<Region> region) {
  RegionTable& all = table();
  const std::lock_guard lock(all.mutex);
  const Region* handle = region.get();
  if (handle->allocated())
    all.allocated.emplace(handle->memory().data(), std::move(region));
  else
    all.handles.emplace(handle, all.registered.emplace(sized_start(handle->memory()), std::move(region)));
  ++region_table_version;
}

bool remove_region(const Region* region) {
  decltype(RegionTable::registered)::node_type removed;  // outlives the lock
  RegionTable& all = table();
  const std::lock_guard lock(all.mutex);
  const auto handle = all.handles.extract(region);
  if (handle) removed = all.registered.extract(handle.mapped());
  ++region_table_version;
  return !removed.empty();
}

bool remove_allocation(const void* data) {
  decltype(RegionTable::allocated)::node_type removed;  // outlives the lock, as freeing takes others
  RegionTable& all = table();
  const std::lock_guard lock(all.mutex);
  removed = all.allocated.extract(static_cast<const std::byte*>(data));
  ++region_table_version;
  return !removed.empty();
}

std::shared_ptr<Region> find_region(const void* data, size_t bytes) {
  const auto* start = static_cast<const std::byte*>(data);
  if (RegionSource* heap = region_source; heap && heap->holds(data))
    return heap->region_for({const_cast<std::byte*>(start), bytes});
  RegionTable& all = table();
  const std::lock_guard lock(all.mutex);
  if (auto at = all.allocated.upper_bound(start); at != all.allocated.begin() && holds(*(--at)->second, start, bytes))
    return at->second;
  const auto address = reinterpret_cast<uintptr_t>(data);
  for (auto first = all.registered.lower_bound({std::bit_floor(bytes), 0}); first != all.registered.end();) {
    const size_t size = first->first.first;
    for (auto at = all.registered.upper_bound({size, address});
         at != first && (address - (--at)->first.second) / 2 <= size;)
      if (holds(*at->second, start, bytes)) return at->second;
    first = all.registered.upper_bound({size, UINTPTR_MAX});
  }
  return nullptr;
}

void unpin_regions(const void* device) {
  unpin_cached_buffers(device);
  if (RegionSource* heap = region_source)
    for (const auto& region : heap->regions()) region->unpin(device);
  RegionTable& all = table();
  const std::lock_guard lock(all.mutex);
  for (const auto& entry : all.allocated) entry.second->unpin(device);
  for (const auto& entry : all.registered) entry.second->unpin(device);
}

}  // namespace tutti::core
