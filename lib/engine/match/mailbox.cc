#include "lib/engine/match/mailbox.h"

namespace tutti::core {
namespace {

bool wild(const PostedReceive& receive) { return receive.source == kAny || receive.tag == kAny; }

template <class Item>
void take_out(Table<List<Item>>& table, uint64_t key, Node<Item>& place) {
  if (!place.is_linked()) return;
  place.unlink();
  if (table.find(key)->empty()) table.erase(key);
}

}  // namespace

PostedReceive* Mailbox::first_posted(int source, int tag) {
  PostedReceive* first = nullptr;
  for (const uint64_t pattern : patterns(source, tag)) {
    const auto* list = posted_.find(pattern);
    if (list && (!first || list->first()->order_ < first->order_)) first = list->first();
    if (wildcards_ == 0) break;
  }
  return first;
}

Mailbox::Unexpected* Mailbox::first_unexpected(int source, int tag) {
  const auto* list = unexpected_.empty() ? nullptr : unexpected_.find(key_of(source, tag));
  return list ? list->first() : nullptr;
}

void Mailbox::post(PostedReceive& receive) {
  if (Unexpected* message = first_unexpected(receive.source, receive.tag)) {
    receive.match(*message);
    settle(*message);
    return forget(*message);
  }
  posted_[key_of(receive.source, receive.tag)].add(receive.place_, receive);
  receive.order_ = ++posts_;
  wildcards_ += wild(receive);
}

void Mailbox::withdraw(PostedReceive& receive) noexcept {
  wildcards_ -= receive.place_.is_linked() && wild(receive);
  take_out(posted_, key_of(receive.source, receive.tag), receive.place_);
}

void Mailbox::deliver(const Message& message) {
  PostedReceive* receive = first_posted(message.source->rank, message.tag);
  if (!receive) return keep(message);
  withdraw(*receive);
  receive->match(message);
  settle(message);
}

// The data lies behind the record.
void Mailbox::keep(const Message& message) {
  const size_t bytes = Unexpected(message).kept();
  auto* kept = new (memory_.allocate(sizeof(Unexpected) + bytes)) Unexpected(message);
  if (bytes) kept->data = static_cast<std::byte*>(std::memcpy(static_cast<void*>(kept + 1), message.data, bytes));
  counters_.bytes_copied += bytes;
  try {
    auto* place = kept->places.begin();
    for (const uint64_t pattern : patterns(message.source->rank, message.tag))
      unexpected_[pattern].add(*place++, *kept);
  } catch (...) {
    forget(*kept);
    throw;
  }
}

void Mailbox::forget(Unexpected& message) noexcept {
  auto* place = message.places.begin();
  for (const uint64_t pattern : patterns(message.source->rank, message.tag)) take_out(unexpected_, pattern, *place++);
  const size_t size = sizeof message + message.kept();
  std::destroy_at(&message);
  memory_.deallocate(&message, size);
}

// With the sender, for a message that has been matched or dropped.
void Mailbox::settle(const Message& message) const noexcept {
  if (message.self_send) {
    message.self_send->returned = true;
    message.self_send->sender.wake();
  } else if (message.charged && message.source->rank == self_) {
    message.source->budget(Traffic::messages).restore(EagerBudget::cost(message.bytes));
  } else if (message.charged) {
    message.source->refund(Traffic::messages, message.bytes);
  }
}

void Mailbox::discard() noexcept {
  while (Unexpected* message = first_unexpected(kAny, kAny)) {
    settle(*message);
    forget(*message);
  }
}

}  // namespace tutti::core
