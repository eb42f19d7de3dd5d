#include "lib/engine/peers/peer.h"

namespace tutti::core {
namespace {

// Large payloads are copied out only when the link has stayed congested this long, as a pipeline soon frees them
// itself.
constexpr int kSweepsBeforeCopyOut = 32;

}  // namespace

Peer::Peer(int rank, int ranks, const LinkTraits& traits, Counters& counters, List<Peer>& busy)
    : rank(rank),
      traits(traits),
      counters_(counters),
      budgets_{{{ranks, Traffic::collectives}, {ranks, Traffic::messages}}},
      busy_(busy) {}

bool Peer::try_send_control(const Header& header, std::span<const std::byte> payload) {
  std::byte* room = link->reserve(payload.size(), nullptr);
  if (!room) return !listening();
  std::copy_n(payload.data(), payload.size(), room);
  link->send(header);
  ++counters_.control_messages;
  return true;
}

uint64_t Peer::send_control(Header header, std::span<const std::byte> payload) {
  header.bytes = payload.size();
  if (link && (!backlog_.empty() || !try_send_control(header, payload))) {
    backlog_.push_back({header, {payload.begin(), payload.end()}});
    mark_busy();
  }
  return ++controls_;
}

void Peer::send_refunds() noexcept {
  for (EagerBudget& budget : budgets_) {
    const uint16_t index = &budget - budgets_.data();
    if (!budget.refund_due() || !link) continue;
    if (try_send_control({.shape = budget.owed(), .transfer = index, .kind = MessageKind::refund})) budget.refunded();
    mark_busy();
  }
}

void Peer::copy_out(size_t most) {
  for (Borrower& borrower : borrowers_)
    if (borrower.give_back(most, counters_)) borrower.among_borrowers.unlink();
}

bool Peer::progress(bool arrived) {
  bool moved = false;
  for (; !backlog_.empty() && try_send_control(backlog_.front().header, backlog_.front().payload); moved = true)
    backlog_.pop_front();
  send_refunds();
  if (const uint64_t before = link->settled(); link->issued() != before) {
    link->flush();
    moved |= link->settled() != before;
  }
  const bool short_of_room = link->congested();
  congested_sweeps_ = !arrived && short_of_room ? congested_sweeps_ + 1 : 0;
  if (congested_sweeps_ == kSweepsBeforeCopyOut) {
    copy_out();
    congested_sweeps_ = 0;
  }
  bool busy = !backlog_.empty() || link->issued() != link->settled() || short_of_room ||
              std::ranges::any_of(budgets_, &EagerBudget::refund_due);
  for (const WaitQueue* queue : {&for_room, &for_turn, &for_delivery}) {
    queue->wake_first();
    busy |= !queue->empty();
  }
  if (busy)
    mark_busy();
  else
    among_busy_.unlink();
  return moved;
}

void Peer::replace_link(std::unique_ptr<Link> next) {
  copy_out();
  if (link) next->succeed(*link);
  link = std::move(next);
  for (CurrentLink& follower : followers_) follower.link_ = link.get();
  ++epoch;
  broken = false;
  for (const WaitQueue* queue : {&for_room, &for_turn, &for_delivery}) queue->wake_first();
  mark_busy();
}

void Peer::drop_link() {
  copy_out();
  backlog_.clear();
  among_busy_.unlink();
  link.reset();
}

bool Delivery::done(Peer& peer, Task* task) {
  Link& link = *peer.link;
  if (mark_ == kUnmarked && (peer.has_sent(control_) || !peer.listening())) mark_ = link.issued();
  if (link.settled() < mark_) link.flush();
  // A peer that has left in order has had all that it needed.
  if (link.settled() >= mark_ || peer.state == Peer::State::departed) return peer.for_delivery.leave(place_), true;
  if (task) peer.wait(&Peer::for_delivery, place_, *task);
  return false;
}

void Delivery::cut_short(Peer& peer) {
  reset(peer);
  mark_ = peer.link ? peer.link->issued() : 0;
}

void Delivery::reset(Peer& peer) {
  peer.for_delivery.leave(place_);
  control_ = 0;
  mark_ = kUnmarked;
}

}  // namespace tutti::core
