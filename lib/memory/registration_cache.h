// Regions for the program's ordinary buffers, so that a card's pins outlast a call.
//
// A buffer gets one at its second use, if it is private anonymous memory that userfaultfd watches, and loses it as soon
// as any of its pages changes. No function of the program's is hooked. A caller must be using every page of the buffer
// that it names, since a discard is announced before it happens. A large buffer that cannot be watched gets a region
// for on-demand paging, if the cards have that. Thread-safe.
#pragma once

#include "lib/base/clock.h"
#include "lib/memory/extent.h"
#include "lib/memory/region.h"

namespace tutti::core {

// What a rank's cards may do with ordinary memory.
struct OrdinaryAccess {
  bool pin = false, page_on_demand = false;
};

struct CachedBuffer {
  std::shared_ptr<Region> region;
  bool worth_adding = false;
};
// `counts` is false if the same call has already asked for this memory.
CachedBuffer find_cached_buffer(Extent buffer, OrdinaryAccess access, bool counts) noexcept;
// Null if the buffer has to be copied. It may sleep.
std::shared_ptr<Region> add_cached_buffer(Extent buffer, OrdinaryAccess access) noexcept;

// Drops those that no call has used for so long.
void evict_cached_buffers(Duration idle) noexcept;
void unpin_cached_buffers(const void* device) noexcept;

}  // namespace tutti::core
