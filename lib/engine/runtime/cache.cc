#include "lib/engine/runtime/cache.h"

namespace tutti::core {
namespace {

constexpr size_t kMostUnusedBytes = 8 << 20, kMostSpareBytes = 2 << 20;
constexpr size_t kLeastUnused = 64;  // entries, however large

static_assert(std::has_unique_object_representations_v<plan::Call>, "calls are hashed as bytes");

// Programs make and destroy ops freely, and which one it is has no say in a schedule.
plan::Call any_user_op(plan::Call call) {
  call.op = std::min<tutti_op>(call.op, TUTTI_FIRST_USER_OP);
  return call;
}

size_t hash_of(uint64_t members, plan::Call call, const plan::Segments& in, const plan::Segments& out) {
  call = any_user_op(call);
  size_t hash = members;
  const auto add = [&](const void* data, size_t bytes) {
    if (bytes) hash = hash * 31 + std::hash<std::string_view>()({static_cast<const char*>(data), bytes});
  };
  add(&call, sizeof call);
  for (const auto* list : {&in.counts, &in.offsets, &out.counts, &out.offsets})
    add(list->data(), list->size() * sizeof(size_t));
  return hash;
}

size_t footprint(const Schedule& schedule) {
  const Transfers& transfers = schedule.transfers;
  return sizeof(ScheduleCache::Slot) + schedule.steps.size() * sizeof(ScheduleStep) +
         (transfers.sends.size() + transfers.receives.size()) * sizeof(Receive) +
         transfers.peer_calls.size() * sizeof(PeerCallState);
}

}  // namespace

ScheduleCache::Entry::Entry(ScheduleCache& cache, uint64_t members, Schedule schedule)
    : schedule(std::move(schedule)), cache(cache), members(members), bytes(footprint(this->schedule)) {}

ScheduleCache::Entry::~Entry() {
  while (idle) delete cache.take_spare(*this);
}

ScheduleCache::Pin ScheduleCache::find(uint64_t members, const plan::Call& call, const plan::Segments& in,
                                       const plan::Segments& out) {
  for (auto [at, end] = entries_.equal_range(hash_of(members, call, in, out)); at != end; ++at) {
    Entry& entry = at->second;
    const Schedule& schedule = entry.schedule;
    if (entry.members != members || any_user_op(schedule.call) != any_user_op(call) || schedule.all_segments[0] != in ||
        schedule.all_segments[1] != out)
      continue;
    if (entry.users++ == 0) revive(entry);
    return Pin(&entry);
  }
  return nullptr;
}

ScheduleCache::Pin ScheduleCache::add(uint64_t members, Schedule schedule) {
  // So that retiring needs no memory.
  if (unused_.capacity() <= entries_.size()) unused_.reserve(2 * entries_.size() + 1);
  const size_t hash = hash_of(members, schedule.call, schedule.all_segments[0], schedule.all_segments[1]);
  Entry& entry = entries_
                     .emplace(std::piecewise_construct, std::tuple(hash),
                              std::forward_as_tuple(*this, members, std::move(schedule)))
                     ->second;
  entry.hash = hash;
  entry.users = 1;
  return Pin(&entry);
}

void ScheduleCache::Release::operator()(Slot* slot) const noexcept {
  Entry& entry = slot->entry;
  if (entry.idle)
    entry.cache.keep_spare(slot);
  else
    entry.idle = slot;
  (*this)(&entry);
}

ScheduleCache::Slot* ScheduleCache::take_spare(Entry& entry) {
  Slot* slot = entry.idle;
  if (!slot) return new Slot(entry, network_, scratch_, trace_);
  if ((entry.idle = std::exchange(slot->next, nullptr))) spare_bytes_ -= entry.bytes;
  return slot;
}

[[gnu::noinline]] void ScheduleCache::keep_spare(Slot* slot) noexcept {
  Entry& entry = slot->entry;
  if (spare_bytes_ + entry.bytes > kMostSpareBytes) return delete slot;
  spare_bytes_ += entry.bytes;
  slot->next = std::exchange(entry.idle, slot);
}

[[gnu::noinline]] void ScheduleCache::retire(Entry& entry) noexcept {
  entry.place = unused_.size();
  unused_.push_back(&entry);
  unused_bytes_ += 2 * entry.bytes;
  while (closed_ ? !unused_.empty() : unused_bytes_ > kMostUnusedBytes && unused_.size() > kLeastUnused)
    evict(*unused_[random_() % unused_.size()]);
}

void ScheduleCache::revive(Entry& entry) noexcept {
  (unused_[entry.place] = unused_.back())->place = entry.place;
  unused_.pop_back();
  unused_bytes_ -= 2 * entry.bytes;
}

void ScheduleCache::evict(Entry& entry) noexcept {
  revive(entry);
  auto at = entries_.equal_range(entry.hash).first;
  while (&at->second != &entry) ++at;
  entries_.erase(at);
}

void ScheduleCache::close() noexcept {
  closed_ = true;
  while (!unused_.empty()) evict(*unused_.back());
}

}  // namespace tutti::core
