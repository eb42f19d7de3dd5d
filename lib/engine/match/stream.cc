#include "lib/engine/match/stream.h"

namespace tutti::core {

CallId Stream::number_body() {
  while (calls_.find(CallId{next_body_, self_}.key())) ++next_body_;
  return {next_body_++, self_};
}

const Signature* Stream::recall(uint32_t sequence) const {
  const bool recent = started(sequence) && next_ - sequence <= history_.size();
  return recent ? &history_[sequence % history_.size()] : nullptr;
}

bool Stream::Unexpected::give_back(size_t most, Counters& counters) {
  if (payload.bytes <= most) payload.copy_out(counters);
  return !payload.lender;
}

void Stream::drop(Peer& peer, const Header& header, const Payload& payload) noexcept {
  payload.release();
  if (header.charged) peer.refund(traffic_of(header), header.bytes);
}

void Stream::deliver(Peer& peer, const Header& header, const Payload& payload) {
  const bool answers =
      header.kind == Kind::clear_to_send || header.kind == Kind::credit || header.kind == Kind::refusal;
  const CallId id{header.sequence, traffic_of(header) == Traffic::collectives ? CallId::kEveryone
                                   : answers                                  ? self_
                                                                              : peer.rank};
  Call* call = calls_.find(id.key());
  if (call && call->recipient) return hand_over(id, *call->recipient, peer, header, payload);
  if (call || (id.collective() && !started(id.sequence))) {
    try {
      return keep(call ? *call : calls_[id.key()], peer, header, payload);
    } catch (...) {
      drop(peer, header, payload);
      throw;
    }
  }
  // The call has ended here. Only what a peer says about the flow of data may come that late.
  drop(peer, header, payload);
  const Signature theirs{header.shape, header.call};
  const Signature* mine = id.collective() ? recall(id.sequence) : nullptr;
  const bool has_data = header.kind == Kind::data || header.kind == Kind::offer || header.kind == Kind::attachment ||
                        header.kind == Kind::request_to_send;
  if (group && (has_data || (mine && !agree(*mine, peer.rank, theirs)))) mismatch(id, mine, peer.rank, theirs);
}

void Stream::keep(Call& call, Peer& peer, const Header& header, const Payload& payload) {
  auto* kept = memory_.make<Unexpected>(peer, header, payload);
  try {
    if (peer.traits.grows) kept->payload.copy_out(counters_);
  } catch (...) {
    memory_.destroy(kept);
    throw;
  }
  call.unexpected.add(kept->place, *kept);
  if (kept->payload.lender) peer.lend(*kept);
}

void Stream::hand_over(CallId call, Recipient& recipient, Peer& peer, const Header& header,
                       const Payload& payload) const {
  const Signature theirs{header.shape, header.call};
  bool kept = false;
  try {
    if (!agree(recipient.signature(), peer.rank, theirs))
      mismatch(call, &recipient.signature(), peer.rank, theirs);
    else if (!group->failed())
      kept = recipient.accept(peer, header, payload);
  } catch (...) {
    group->fail_on_exception();
  }
  drop(peer, header, kept ? Payload{} : payload);
}

void Stream::enlist(CallId call, Recipient& recipient) {
  Call& entry = calls_[call.key()];
  entry.recipient = &recipient;
  while (Unexpected* early = entry.unexpected.pop()) {
    hand_over(call, recipient, early->peer, early->header, early->payload);
    memory_.destroy(early);
  }
}

void Stream::discard(Call& call) noexcept {
  while (Unexpected* early = call.unexpected.pop()) {
    drop(early->peer, early->header, early->payload);
    memory_.destroy(early);
  }
}

void Stream::remove(CallId call) noexcept {
  if (Call* entry = calls_.find(call.key())) discard(*entry);
  calls_.erase(call.key());
}

void Stream::discard() noexcept {
  for (auto& entry : calls_) discard(entry.second);
  calls_.clear();
  mailbox.discard();
}

bool Stream::agree(const Signature& mine, int peer, const Signature& theirs) const {
  return mine == theirs.without_own_count() ||
         (accepts_short_parts && mine.fits(group->rank(), theirs, group->rank_of(peer)));
}

void Stream::mismatch(CallId call, const Signature* mine, int peer, Signature theirs) const {
  mismatch(call.collective() ? text("call #", call_number(call.sequence)) : "a message", mine, peer, theirs);
}

void Stream::mismatch(const std::string& where, const Signature* mine, int peer, Signature theirs) const {
  std::array calls{
      std::pair(group->rank(), text(group->describe_self(), " called ", mine ? mine->describe() : "something else")),
      std::pair(group->rank_of(peer), text(group->describe(peer), " called ", theirs.describe()))};
  std::ranges::sort(calls);
  group->fail({TUTTI_ERR_MISMATCH, text("ranks differ in ", where, ": ", calls[0].second, ", but ", calls[1].second,
                                        mine && mine->describe() == theirs.describe() ? " with other counts" : "")});
}

}  // namespace tutti::core
