#include "lib/heap/extents.h"

namespace tutti::core {

void Extents::insert(Extent run) {
  if (run.empty()) return;
  runs_.emplace(run.data(), run.size());
  by_size_.emplace(run.size(), run.data());
  bytes_ += run.size();
}

Extents::Runs::iterator Extents::erase(Runs::const_iterator run) {
  by_size_.erase({run->second, run->first});
  bytes_ -= run->second;
  return runs_.erase(run);
}

// The first run that ends at `address` or later.
Extents::Runs::const_iterator Extents::first_to_reach(std::byte* address) const {
  const auto next = runs_.upper_bound(address);
  if (next == runs_.begin()) return next;
  const auto before = std::prev(next);
  return before->first + before->second >= address ? before : next;
}

void Extents::add(Extent extent) {
  std::byte *first = extent.data(), *last = end_of(extent);
  for (auto run = first_to_reach(first); run != runs_.end() && run->first <= last; run = erase(run)) {
    first = std::min(first, run->first);
    last = std::max(last, run->first + run->second);
  }
  insert({first, last});
}

void Extents::remove(Extent extent) {
  if (extent.empty()) return;
  for (auto run = first_to_reach(extent.data() + 1); run != runs_.end() && run->first < end_of(extent);) {
    const Extent whole(run->first, run->second), cut = overlap(whole, extent);
    run = erase(run);
    insert({whole.data(), cut.data()});
    insert({end_of(cut), end_of(whole)});
  }
}

bool Extents::holds(Extent extent) const {
  const auto run = first_to_reach(end_of(extent));
  return run != runs_.end() && run->first <= extent.data();
}

std::vector<Extent> Extents::within(Extent extent) const {
  std::vector<Extent> parts;
  for (auto run = first_to_reach(extent.data() + 1); run != runs_.end() && run->first < end_of(extent); ++run)
    parts.push_back(overlap({run->first, run->second}, extent));
  return parts;
}

std::vector<Extent> Extents::missing_from(Extent extent) const {
  std::vector<Extent> gaps;
  each_gap(extent, [&](Extent gap) { gaps.push_back(gap); });
  return gaps;
}

size_t Extents::bytes_within(Extent extent) const {
  size_t bytes = 0;
  for (auto run = first_to_reach(extent.data()); run != runs_.end() && run->first < end_of(extent); ++run)
    bytes += overlap({run->first, run->second}, extent).size();
  return bytes;
}

Extent Extents::best_fit(size_t bytes) const {
  const auto run = by_size_.lower_bound({bytes, nullptr});
  return run == by_size_.end() ? Extent() : Extent(run->second, run->first);
}

Extent Extents::longest() const {
  return by_size_.empty() ? Extent() : Extent(by_size_.rbegin()->second, by_size_.rbegin()->first);
}

}  // namespace tutti::core
