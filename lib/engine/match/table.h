// A hash table for entries that come and go: it takes them from a Recycler, and shrinks after a burst.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "lib/base/recycler.h"

namespace tutti::core {

inline uint64_t key_of(int high, uint32_t low) { return uint64_t{static_cast<uint32_t>(high)} << 32 | low; }

template <class Value>
class Table {
 public:
  explicit Table(Recycler& memory) : map_(&memory) {}

  bool empty() const { return map_.empty(); }
  Value& operator[](uint64_t key) { return map_[key]; }
  Value* find(uint64_t key) {
    const auto found = map_.find(key);
    return found == map_.end() ? nullptr : &found->second;
  }
  void erase(uint64_t key) noexcept {
    constexpr size_t kFewBuckets = 1024;
    map_.erase(key);
    if (map_.empty() && map_.bucket_count() > kFewBuckets) clear();
  }
  void clear() noexcept { decltype(map_)(map_.get_allocator()).swap(map_); }
  auto begin() { return map_.begin(); }
  auto end() { return map_.end(); }

 private:
  std::pmr::unordered_map<uint64_t, Value> map_;
};

}  // namespace tutti::core
