// A set of addresses, kept as runs that merge when they meet.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "lib/memory/extent.h"

namespace tutti::core {

inline size_t total_bytes(const std::vector<Extent>& runs) {
  size_t bytes = 0;
  for (const Extent run : runs) bytes += run.size();
  return bytes;
}

class Extents {
 public:
  void add(Extent extent);
  void remove(Extent extent);

  size_t bytes() const { return bytes_; }
  size_t count() const { return runs_.size(); }
  bool holds(Extent extent) const;
  // The parts of `extent` that are in the set, in order.
  std::vector<Extent> within(Extent extent) const;
  std::vector<Extent> missing_from(Extent extent) const;  // and those that are not
  template <class Visit>
  void each_gap(Extent extent, Visit visit) const {  // the same, allocating nothing
    std::byte* next = extent.data();
    for (auto run = first_to_reach(next); run != runs_.end() && run->first < end_of(extent); ++run) {
      if (next < run->first) visit(Extent(next, run->first));
      next = run->first + run->second;
    }
    if (next < end_of(extent)) visit(Extent(next, end_of(extent)));
  }
  size_t bytes_within(Extent extent) const;
  // The shortest run of at least `bytes`, and the longest of all. Empty if there is none.
  Extent best_fit(size_t bytes) const;
  Extent longest() const;

 private:
  using Runs = std::map<std::byte*, size_t>;
  void insert(Extent run);
  Runs::iterator erase(Runs::const_iterator run);
  Runs::const_iterator first_to_reach(std::byte* address) const;

  Runs runs_;
  std::set<std::pair<size_t, std::byte*>> by_size_;
  size_t bytes_ = 0;
};

}  // namespace tutti::core
