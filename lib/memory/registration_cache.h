// Regions for the program's ordinary buffers, so that a card's pins outlast a call.
//
// A buffer gets one at its second use, if it is private anonymous memory that userfaultfd watches, and loses it as soon
// as any of its pages changes. No function of the program's is hooked. A caller must be using every page of the buffer
// that it names, since a discard is announced before it happens. Thread-safe.
#pragma once

#include "lib/base/clock.h"
#include "lib/memory/region.h"

namespace tutti::core {

struct CachedBuffer {
  std::shared_ptr<Region> region;
  bool worth_adding = false;
};
// `counts` is false if the same call has already asked for this memory.
CachedBuffer find_cached_buffer(std::span<std::byte> buffer, bool counts) noexcept;
// Null if the buffer cannot be watched. It may sleep.
std::shared_ptr<Region> add_cached_buffer(std::span<std::byte> buffer) noexcept;

// Drops those that no call has used for so long.
void evict_cached_buffers(Duration idle) noexcept;
void unpin_cached_buffers(const void* device) noexcept;

}  // namespace tutti::core
