// The part of a link by which data moves between the callers' own buffers. A link has PutWindows, Mappings or neither.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "lib/memory/registration_cache.h"
#include "lib/wire/header.h"

namespace tutti::core {

class RemoteMemory {
 public:
  // Opens `memory`, which lies in `region`, to the peer. False if this link cannot.
  virtual bool expose(Region& region, std::span<std::byte> memory, Window& window) = 0;

 protected:
  ~RemoteMemory() = default;
};

// A card writes to the peer's windows.
class PutWindows : public RemoteMemory {
 public:
  enum class Writable { now, later, never };

  // Nothing if the region is pinned, or cannot be. Otherwise the work of pinning it, which needs no lock, and may
  // outlast the link. The other methods pin what they must.
  virtual std::function<void()> pinning(Region& region) = 0;
  virtual OrdinaryAccess ordinary_access() const { return {}; }
  // For part of a region that is paged on demand: the work of giving the cards its pages, which is false if it fails.
  virtual std::function<bool()> prefetching(Region& /*region*/, Extent /*part*/, bool /*written*/) { return {}; }
  // When a block of `region` can be written. That takes no room, and `now` holds as room does.
  virtual Writable reserve_write(size_t bytes, Region& region) = 0;
  // Writes it to `offset` in a peer's window, where it arrives, in order with other messages, as Kind::put with a
  // `sequence` of 1.
  virtual void write(const Window& window, uint64_t offset, std::span<const std::byte> block, Region& region,
                     uint16_t window_id) = 0;

 protected:
  ~PutWindows() = default;
};

// The peer is a process of the same host.
class Mappings : public RemoteMemory {
 public:
  // The address of a peer's window in this process, valid while `holder` is kept. Throws if it cannot.
  virtual std::byte* map(const Window& window, std::shared_ptr<Mapping>& holder) = 0;

  // Cross-memory attach. The first lets the peer's attach() succeed from then on, if that works; the second opens
  // memory of any kind to the peer's read(). That is false if it has failed.
  virtual void allow_attaching() = 0;
  virtual bool attach(std::span<const std::byte> memory, Window& window) = 0;
  virtual bool read(const Window& window, uint64_t offset, std::span<std::byte> block) = 0;

  // The peer's process has ended, so whatever it was lent can be used again.
  virtual void reclaim() {}
  // For a rank that has been waiting for the peer: true if that last waited on this very core, and so may need it.
  virtual bool shares_core() { return false; }

 protected:
  ~Mappings() = default;
};

}  // namespace tutti::core
