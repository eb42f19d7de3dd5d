#include "lib/engine/match/match_context.h"

namespace tutti::core {

CallId MatchContext::number_body() {
  while (calls_.find(CallId{next_body_, self_}.key())) ++next_body_;
  return {next_body_++, self_};
}

const Signature* MatchContext::recall(uint32_t sequence) const {
  const bool recent = started(sequence) && next_ - sequence <= history_.size();
  return recent ? &history_[sequence % history_.size()] : nullptr;
}

bool MatchContext::Unexpected::give_back(size_t most, Counters& counters) {
  if (payload.bytes <= most) payload.copy_out(counters);
  return !payload.lender;
}

void MatchContext::drop(Peer& peer, const Header& header, const Payload& payload) noexcept {
  payload.release();
  if (header.charged) peer.refund(traffic_of(header), header.bytes);
}

void MatchContext::deliver(Peer& peer, const Header& header, const Payload& payload) {
  const bool answers = header.kind == MessageKind::clear_to_send || header.kind == MessageKind::credit ||
                       header.kind == MessageKind::refusal;
  const CallId id{header.sequence, traffic_of(header) == Traffic::collectives ? CallId::kEveryone
                                   : answers                                  ? self_
                                                                              : peer.rank};
  CallEntry* call = calls_.find(id.key());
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
  const bool has_data = header.kind == MessageKind::data || header.kind == MessageKind::offer ||
                        header.kind == MessageKind::attachment || header.kind == MessageKind::request_to_send;
  if (group && (has_data || (mine && !agree(*mine, peer.rank, theirs)))) mismatch(id, mine, peer.rank, theirs);
}

void MatchContext::keep(CallEntry& call, Peer& peer, const Header& header, const Payload& payload) {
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

void MatchContext::hand_over(CallId call, Recipient& recipient, Peer& peer, const Header& header,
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

void MatchContext::enlist(CallId call, Recipient& recipient) {
  CallEntry& entry = calls_[call.key()];
  entry.recipient = &recipient;
  while (Unexpected* early = entry.unexpected.pop()) {
    hand_over(call, recipient, early->peer, early->header, early->payload);
    memory_.destroy(early);
  }
}

void MatchContext::discard(CallEntry& call) noexcept {
  while (Unexpected* early = call.unexpected.pop()) {
    drop(early->peer, early->header, early->payload);
    memory_.destroy(early);
  }
}

void MatchContext::remove(CallId call) noexcept {
  if (CallEntry* entry = calls_.find(call.key())) discard(*entry);
  calls_.erase(call.key());
}

void MatchContext::discard() noexcept {
  calls_.for_each([this](CallEntry& call) { discard(call); });
  calls_.clear();
  mailbox.discard();
}

bool MatchContext::agree(const Signature& mine, int peer, const Signature& theirs) const {
  return mine == theirs.without_own_count() ||
         (accepts_short_parts && mine.fits(group->rank(), theirs, group->rank_of(peer)));
}

void MatchContext::mismatch(CallId call, const Signature* mine, int peer, Signature theirs) const {
  mismatch(call.collective() ? text("call #", call_number(call.sequence)) : "a message", mine, peer, theirs,
           call.collective() ? call_number(call.sequence) : 0);
}

void MatchContext::mismatch(const std::string& where, const Signature* mine, int peer, Signature theirs,
                            uint32_t number) const {
  std::array calls{
      std::pair(group->rank(), text(group->describe_self(), " called ", mine ? mine->describe() : "something else")),
      std::pair(group->rank_of(peer), text(group->describe(peer), " called ", theirs.describe()))};
  std::ranges::sort(calls);
  group->fail({TUTTI_ERR_MISMATCH,
               text("ranks differ in ", where, ": ", calls[0].second, ", but ", calls[1].second,
                    mine && mine->describe() == theirs.describe() ? " with other counts" : ""),
               -1, number, (mine ? *mine : theirs).call});
}

}  // namespace tutti::core
