// One of a call's two buffers. Its region decides the ways in which its data can travel, and never the plan.
#pragma once

#include "lib/memory/registration_cache.h"

namespace tutti::core {

class UserBuffer {
 public:
  // Finds the region, and keeps the memory from being freed until let_go().
  void take(std::byte* data, size_t bytes) {
    const uint64_t version = region_table_version.load(std::memory_order_acquire);
    if (data != data_ || bytes != bytes_ || version != table_version_) {
      known_ = bytes ? find_region(data, bytes) : nullptr;
      data_ = data, bytes_ = bytes, table_version_ = version;
    }
    if (!(region_ = known_.lock())) region_ = cached_.region;
    if (region_) generation_ = region_->generation();
  }
  void let_go() { region_.reset(), cached_ = {}, looked_ = prefetched_ = false; }

  // For ordinary memory that has been taken. True if add_to_cache() is due, which needs no lock, and then take() again.
  bool look_in_cache(OrdinaryAccess access, bool counts) {
    if (!std::exchange(looked_, true)) cached_ = find_cached_buffer({data_, bytes_}, access, counts);
    region_ = cached_.region;
    generation_ = 0;
    return cached_.worth_adding;
  }
  void add_to_cache(OrdinaryAccess access) { cached_ = {add_cached_buffer({data_, bytes_}, access)}; }
  // A card's page fault would stall its queue pair, or end it, so a buffer whose pages cannot be fetched is copied.
  bool needs_prefetch() const { return region_ && region_->on_demand() && !prefetched_; }
  void note_prefetch(bool succeeded) {
    prefetched_ = succeeded;
    if (!succeeded) cached_ = {};
  }

  std::byte* data() const { return data_; }
  Region* region() const { return region_.get(); }  // null if ordinary

  // Puts it out of the reach of ranks that have mapped it, which spoils other calls that use it.
  void withdraw() {
    if (region_ && !withdrawn()) region_->withdraw({data_, bytes_});
  }
  bool withdrawn() const { return region_ && region_->generation() != generation_; }

 private:
  std::byte* data_ = nullptr;
  size_t bytes_ = 0;
  uint64_t table_version_ = 0;
  std::weak_ptr<Region> known_;
  std::shared_ptr<Region> region_;
  size_t generation_ = 0;
  CachedBuffer cached_;
  bool looked_ = false, prefetched_ = false;
};

}  // namespace tutti::core
