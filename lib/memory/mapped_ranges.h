// The blocks of another process's arena that this one has mapped. They stay mapped for later calls.
#pragma once

#include <atomic>
#include <memory>
#include <random>
#include <unordered_map>
#include <vector>

#include "lib/memory/arena.h"

namespace tutti::core {

class MappedRanges {
 public:
  MappedRanges() = default;
  MappedRanges(const MappedRanges&) = delete;
  MappedRanges& operator=(const MappedRanges&) = delete;
  ~MappedRanges() { in_process -= offsets_.size(); }

  bool has(ArenaRange range) const { return by_offset_.contains(range.offset); }
  const std::shared_ptr<Mapping>& find_or_map(int arena, ArenaRange range);

 private:
  static inline std::atomic<size_t> in_process{0};

  std::unordered_map<uint64_t, std::shared_ptr<Mapping>> by_offset_;
  std::vector<uint64_t> offsets_;
  std::minstd_rand random_;  // NOLINT(cert-msc*): any sequence serves
};

}  // namespace tutti::core
