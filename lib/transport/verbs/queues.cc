#include "lib/transport/verbs/queues.h"

#include "lib/transport/verbs/lane.h"

namespace tutti::core {
namespace {

// Enough for about 100 lanes to spend all their credit at once. Should more do so before this rank polls, the card
// holds their senders back until it has.
constexpr size_t kMostSharedReceives = 16 << 10;
constexpr size_t kBatch = 16;

}  // namespace

Queues::Queues(std::shared_ptr<Card> card, size_t lanes, uint32_t send_depth)
    : card_(std::move(card)), send_depth_(send_depth), receives_(*card_) {
  const ibv_device_attr limits = card_->device.attributes();
  const size_t most_completions = limits.max_cqe;
  size_t pooled = std::min(
      {lanes * Receives::kDepth, kMostSharedReceives, most_completions / 2, static_cast<size_t>(limits.max_srq_wr)});
  try {
    shared_.emplace(card_->domain, pooled);
    receives_.fill(*shared_, pooled);
  } catch (const verbs::Error& error) {
    if (shared_ || (error.code().value() != EOPNOTSUPP && error.code().value() != ENOSYS)) throw;
    pooled = 0;
  }
  // When a queue pair fails, every request on it completes.
  const size_t each = send_depth + (shared_ ? 0 : Receives::kDepth);
  capacity_ = std::min(lanes, (most_completions - pooled) / each);
  completions_.emplace(card_->device, static_cast<int>(pooled + capacity_ * each), &card_->channel);
}

// Some cards leave behind the completions of a destroyed queue pair, whose number the new one may have.
void Queues::add(Lane& lane) {
  poll();
  lanes_[lane.pair().number()] = &lane;
  last_found_ = {};
}

// Others discard them, and the shared receives among them would never be replaced.
void Queues::remove(Lane& lane, VerbsHost& host) {
  lanes_.erase(lane.pair().number());
  last_found_ = {};
  lane.pair().halt();
  if (shared_) await_last_request(lane, host);
  poll();
}

// Until this event, the card may hold a shared receive for the queue pair. It comes at once, or from some cards never.
void Queues::await_last_request(Lane& lane, VerbsHost& host) {
  const auto due = [&] { return !lane.drained && !card_->dead && card_->reports_last_request.value_or(true); };
  leaving_ = &lane;
  try {
    for (const Time end = Clock::now() + 50ms; due() && (host.read_events(), due()) && Clock::now() < end;)
      sched_yield();
  } catch (const std::exception&) {  // at worst a receive is lost
  }
  leaving_ = nullptr;
  if (!card_->reports_last_request.has_value()) card_->reports_last_request = false;
}

inline Lane* Queues::find(uint32_t number) {
  if (last_found_.first != number) {
    const auto found = lanes_.find(number);
    last_found_ = {number, found == lanes_.end() ? nullptr : found->second};
  }
  return last_found_.second;
}

void Queues::poll() {
  std::array<verbs::Completion, kBatch> batch;
  for (;;) {
    const verbs::Polled polled = completions_->poll(batch);
    for (const verbs::Completion& completion : polled) {
      if (Lane* lane = find(completion.queue_pair())) lane->complete(completion);
      if (completion.id() == 0 && shared_ && receives_.replace(*shared_) != 0) [[unlikely]]
        break_down("the card refused a receive; see dmesg");
    }
    if (polled.failed) [[unlikely]]
      break_down("its completion queue broke");
    if (polled.size() < batch.size()) return;
  }
}

void Queues::arm() {
  if (!broken_ && !completions_->arm()) break_down("the card cannot report completions; see dmesg");
}

void Queues::notify(const verbs::Event& event) {
  using enum verbs::EventType;
  const verbs::EventType type = event.type();
  if (type == last_request_reached) {
    card_->reports_last_request = true;
    if (leaving_ && event.concerns(leaving_->pair())) return void(leaving_->drained = true);
    for (const auto& [number, lane] : lanes_) lane->drained |= event.concerns(lane->pair());
    return;
  }
  const std::string what = text("the card reports \"", name(type), "\"; see the peer's error, and dmesg");
  if (type == device_fatal || event.concerns(*completions_) || (shared_ && event.concerns(*shared_))) break_down(what);
  if (type != queue_pair_fatal && type != queue_pair_request_error && type != queue_pair_access_error) return;
  for (const auto& [number, lane] : lanes_)
    if (event.concerns(lane->pair())) lane->note_failure(what);
}

void Queues::break_down(std::string_view why) {
  broken_ = true;
  for (const auto& [number, lane] : lanes_) lane->note_failure(why);
}

}  // namespace tutti::core
