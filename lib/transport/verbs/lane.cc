#include "lib/transport/verbs/lane.h"

namespace tutti::core {
namespace {

// The most that keeps an mlx5 request within 256 bytes. Other cards grant less.
constexpr uint32_t kInlineWish = 208;

const char* remedy(verbs::Status status) {
  using enum verbs::Status;
  switch (status) {
    case retries_exceeded:
      return "the peer's card does not answer. If that rank is alive, check that the two addresses reach each other, "
             "and try other ports (TUTTI_VERBS_DEVICE), GIDs (TUTTI_VERBS_GID) or a smaller TUTTI_VERBS_MTU";
    case remote_access_error:
    case local_protection_error: return "a buffer may have been freed or deregistered while a call was using it";
    case flushed: return "the card stopped the queue pair; see the peer's error, and dmesg";
    default: return "see dmesg on both hosts";
  }
}

}  // namespace

Lane::Lane(VerbsHost& host, const Rail& rail)
    : counters_(host.counters),
      card_(host.card(rail.local.device_name())),
      completions_(card_->device, kSendDepth + kReceiveDepth, &card_->channel),
      pair_(card_->domain, completions_, completions_,
            {.send_depth = kSendDepth, .receive_depth = kReceiveDepth, .send_pieces = 2, .inline_bytes = kInlineWish}),
      rail_(rail) {
  rail_.path.traffic_class = host.settings.traffic_class;
  rail_.path.service_level = host.settings.service_level;
  inline_bytes_ = std::min(pair_.capabilities().max_inline_data, kInlineWish);
  pair_.initialize(rail.path.port, kLaneConnection);
  // A receive for a write with immediate needs no memory.
  while (!receives_.full()) receives_.append();
  for (uint32_t count = 0; count < kReceiveDepth; ++count) pair_.post(receives_[0]).or_throw();
}

uint64_t Lane::queue(const Request& request) {
  if (chain_.full()) post_chain();
  const uint64_t number = posted_ + chain_.size() + 1;
  chain_.append(request).id(number);
  return number;
}

void Lane::post_chain() {
  if (chain_.empty()) return;
  size_t bytes = 0;
  for (size_t at = 0; at < chain_.size(); ++at) bytes += chain_[at].bytes();
  chain_.back().flags(verbs::SendFlag::signaled);
  busy_bytes_ = busy_bytes() + bytes;
  awaited_ = signaled_ = posted_ += chain_.size();
  count(chain_.size(), bytes);
  check(pair_.post(chain_));
  chain_.clear();
}

void Lane::refill() {
  receives_used_ = 0;
  check(pair_.post(receives_));
}

void Lane::note_failure(const std::string& what) {
  if (failure_.empty()) failure_ = what;
}

void Lane::note_refusal(int error) {
  note_failure(text("the card refused a request (", system_text(error), "); see dmesg"));
}

void Lane::note_failure(const verbs::Completion& completion) {
  if (!failure_.empty()) return;
  const uint32_t vendor = completion.vendor_error();
  note_failure(text(name(completion.status()), vendor ? text(" (vendor error 0x", std::hex, vendor, ")") : "", ": ",
                    remedy(completion.status())));
}

}  // namespace tutti::core
