#include "lib/heap/page_pool.h"

#include <sys/mman.h>

namespace tutti::core {

void Churn::record(size_t bytes) {
  std::shift_left(rounds_.begin(), rounds_.end(), 1);
  rounds_.back() = bytes;
}

size_t Churn::end_round() {
  active_ = true;
  if (faulted_ == 0) return 0;  // the program is still freeing
  record(std::min(std::exchange(purged_, 0), std::exchange(faulted_, 0)));
  return std::ranges::min(rounds_);
}

void Churn::fade() {
  if (!std::exchange(active_, false)) record(0);
}

void PagePool::add(const std::shared_ptr<HeapSegment>& segment) {
  segments_.emplace(segment->pages().data(), segment);
  free_.add(segment->pages());
}

const std::shared_ptr<HeapSegment>* PagePool::segment_of(std::byte* address) const {
  const auto next = segments_.upper_bound(address);
  if (next == segments_.begin()) return nullptr;
  const std::shared_ptr<HeapSegment>& segment = std::prev(next)->second;
  return address < end_of(segment->pages()) ? &segment : nullptr;
}

Extent PagePool::find(size_t bytes) const {
  const Extent warm = dirty_.best_fit(bytes);
  return warm.empty() ? free_.best_fit(bytes) : warm;
}

std::vector<Extent> PagePool::take(Extent pages) {
  std::vector<Extent> dirty = dirty_.within(pages);
  const size_t clean = pages.size() - total_bytes(dirty);
  churn_.fault(clean);
  if (clean) madvise(pages.data(), pages.size(), MADV_DODUMP);

  free_.remove(pages);
  dirty_.remove(pages);
  in_use_.add(pages);
  idle_ = std::min(idle_, dirty_.bytes());
  return dirty;
}

void PagePool::give_back(Extent pages) {
  HeapSegment& segment = **segment_of(pages.data());
  if (!segment.is_shared(pages)) listener_.discarding(pages);
  if (!segment.restore(pages)) return;  // and they are lost
  in_use_.remove(pages);
  free_.add(pages);
  dirty_.add(pages);
  if (dirty_.bytes() > allowance_) allowance_ += churn_.end_round();
  while (dirty_.bytes() > allowance_) {
    const size_t bytes = dirty_.longest().size();
    churn_.purge(bytes);
    purge(bytes);
  }
}

void PagePool::discard(Extent pages) {
  listener_.discarding(pages);
  (*segment_of(pages.data()))->discard(pages);
}

void PagePool::purge(size_t bytes) {
  while (bytes) {
    const Extent run = dirty_.longest(), pages = run.last(std::min(bytes, run.size()));
    bytes -= pages.size();
    discard(pages);
    if (free_.count() <= kMostHiddenRuns) madvise(pages.data(), pages.size(), MADV_DONTDUMP);
    dirty_.remove(pages);

    std::shared_ptr<HeapSegment> segment = *segment_of(pages.data());
    if (!free_.holds(segment->pages()) || dirty_.bytes_within(segment->pages())) continue;
    free_.remove(segment->pages());
    segments_.erase(segment->pages().data());
    listener_.removed(std::move(segment));
  }
  idle_ = std::min(idle_, dirty_.bytes());
}

void PagePool::decay() {
  allowance_ -= std::min(idle_, allowance_ - kLeastAllowance);
  churn_.fade();
  purge(idle_);
  idle_ = dirty_.bytes();
}

void PagePool::hand_over_private_segments(PagePool& other) {
  std::erase_if(segments_, [&](const auto& entry) {
    const HeapSegment& segment = *entry.second;
    if (segment.shared()) return false;
    other.add(entry.second);
    for (const Extent pages : in_use(segment)) other.take(pages);
    for (const Extent pages : dirty_.within(segment.pages())) other.dirty_.add(pages);
    for (Extents* set : {&in_use_, &free_, &dirty_}) set->remove(segment.pages());
    return true;
  });
  idle_ = std::min(idle_, dirty_.bytes());
}

}  // namespace tutti::core
