// A hash table for entries that come and go: it takes them from a Recycler, and shrinks after a burst. Mostly there is
// only one, which needs no hashing.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "lib/base/recycler.h"

namespace tutti::core {

inline uint64_t key_of(int high, uint32_t low) { return uint64_t{static_cast<uint32_t>(high)} << 32 | low; }

template <class Value>
class Table {
 public:
  explicit Table(Recycler& memory) : map_(&memory) {}

  bool empty() const { return !first_ && map_.empty(); }
  Value& operator[](uint64_t key) {
    if (Value* found = find(key)) return *found;
    return first_ ? map_[key] : (first_key_ = key, first_.emplace());
  }
  Value* find(uint64_t key) {
    if (first_ && first_key_ == key) return &*first_;
    if (map_.empty()) return nullptr;
    const auto found = map_.find(key);
    return found == map_.end() ? nullptr : &found->second;
  }
  void erase(uint64_t key) noexcept {
    constexpr size_t kFewBuckets = 1024;
    if (first_ && first_key_ == key) return first_.reset();
    map_.erase(key);
    if (map_.empty() && map_.bucket_count() > kFewBuckets) shrink();
  }
  void clear() noexcept { first_.reset(), shrink(); }
  template <class Visit>
  void for_each(Visit visit) {
    if (first_) visit(*first_);
    for (auto& entry : map_) visit(entry.second);
  }

 private:
  void shrink() noexcept { decltype(map_)(map_.get_allocator()).swap(map_); }

  std::optional<Value> first_;
  uint64_t first_key_ = 0;
  std::pmr::unordered_map<uint64_t, Value> map_;
};

}  // namespace tutti::core
