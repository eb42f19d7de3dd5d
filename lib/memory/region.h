// Memory that links may use without a copy, and the process's one table of it. Everything here is thread-safe.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "lib/base/clock.h"
#include "lib/memory/arena.h"

namespace tutti::core {

// Pages that Tutti has mapped, and the host's other ranks may.
class SharedPages {
 public:
  virtual std::span<std::byte> whole() const = 0;
  // Where peers find them; of size 0 unless all of `part` is shared.
  virtual ArenaRange range_for(std::span<std::byte> part) const = 0;
  // Changes when any of these pages is taken from peers that may be using it.
  virtual size_t generation(std::span<std::byte> part) const = 0;

  std::atomic<unsigned> regions{0};  // that lie in them

 protected:
  ~SharedPages() = default;
};

inline std::atomic<uint64_t> pins_released{0};  // by the process

class Region {
 public:
  // Why a card's registration of it stays true.
  enum class Kind {
    promised,   // Tutti owns it, or the program has registered it
    watched,    // it is ordinary, and the region is dropped when its pages change
    on_demand,  // it is ordinary, and the card follows the page tables
  };

  explicit Region(std::span<std::byte> memory, Kind kind = Kind::promised) : memory_(memory), kind_(kind) {}
  Region(std::span<std::byte> memory, std::shared_ptr<SharedPages> segment);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  std::span<std::byte> memory() const { return memory_; }
  bool allocated() const { return segment_ != nullptr; }
  bool ordinary() const { return kind_ != Kind::promised; }
  bool on_demand() const { return kind_ == Kind::on_demand; }
  // Where the host's other ranks find it; of size 0 if they cannot.
  ArenaRange shared() const { return segment_ ? segment_->range_for(memory_) : ArenaRange{}; }
  // Where an address of this region lies in that range.
  uint64_t offset_of(const std::byte* address) const {
    return address - (segment_ ? segment_->whole() : memory_).data();
  }

  // What `device` made of this region, calling `make` on first use. A null result is remembered too.
  std::shared_ptr<void> pin(const void* device, const std::function<std::shared_ptr<void>()>& make);
  // Whether pin() would call `make`. This forgets a null result once a pin has been released, or a second has passed.
  bool needs_pinning(const void* device);
  void unpin(const void* device);

  // Moves at least `part` of a shareable region onto fresh pages, out of the reach of ranks that have mapped it. Calls
  // that exposed those pages before see generation() change.
  void withdraw(std::span<std::byte> part);
  size_t generation() const { return segment_ ? segment_->generation(memory_) : 0; }

 private:
  struct Pin {
    const void* device;
    std::shared_ptr<void> made;
    uint64_t released = pins_released;
    Time when = Clock::now();
  };

  std::shared_ptr<SharedPages> segment_;
  std::span<std::byte> memory_;
  Kind kind_ = Kind::promised;
  std::mutex mutex_;
  std::vector<Pin> pins_;
  size_t pins_generation_ = 0;
};

// The heap, which makes regions of its blocks when they are first used.
class RegionSource {
 public:
  virtual bool holds(const void* address) const = 0;
  // A region around `memory`, or null if that is not all shared and in one block. It spans little more than calls have
  // used, since pinning a page makes the kernel allocate it.
  virtual std::shared_ptr<Region> region_for(std::span<std::byte> memory) = 0;
  virtual std::vector<std::shared_ptr<Region>> regions() = 0;
  virtual void withdraw(SharedPages& segment, std::span<std::byte> pages) = 0;

 protected:
  ~RegionSource() = default;
};
inline std::atomic<RegionSource*> region_source{nullptr};

void add_region(std::shared_ptr<Region> region);
// False if there is no such region.
bool remove_region(const Region* region);
bool remove_allocation(const void* data);
// A region that holds the whole range, an allocated one or the heap's if there is a choice; or null.
std::shared_ptr<Region> find_region(const void* data, size_t bytes);
// For a device that is closing.
void unpin_regions(const void* device);

// Changes with every addition and removal, so that the result of find_region can be kept.
inline std::atomic<uint64_t> region_table_version{0};

}  // namespace tutti::core
