#include "lib/transport/verbs/lane.h"

#include <cmath>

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

// Credits keep a receive posted for every notice, and only writes are used.
verbs::ConnectionOptions connection_options(const VerbsSettings& settings, const Rail& rail) {
  verbs::ConnectionOptions options{.access = verbs::Access::remote_write, .partition_index = rail.partition.index};
  const double each_try = std::chrono::duration<double>(settings.timeout).count() / (1 + options.retries);
  options.timeout = std::lround(std::log2(each_try / 4.096e-6));
  return options;
}

}  // namespace

Lane::Lane(VerbsHost& host, std::shared_ptr<Queues> queues, const Rail& rail, FlowState& flow)
    : host_(host),
      counters_(host.counters),
      news_(host.news),
      flow_(flow),
      send_depth_(queues->send_depth()),
      queues_(std::move(queues)),
      pair_(card()->domain, queues_->completions(), queues_->completions(),
            {.send_depth = send_depth_,
             .receive_depth = queues_->shared_receives() ? 0 : Receives::kDepth,
             .send_pieces = 2,
             .inline_bytes = kInlineWish,
             .shared_receives = queues_->shared_receives()}),
      options_(connection_options(host.settings, rail)),
      rail_(rail) {
  rail_.path.traffic_class = host.settings.traffic_class;
  rail_.path.service_level = host.settings.service_level;
  inline_bytes_ = std::min(pair_.capabilities().max_inline_data, kInlineWish);
  pair_.initialize(rail.path.port, options_);
  if (!queues_->shared_receives()) {
    own_receives_ = std::make_unique<Receives>(*card());
    own_receives_->fill(pair_, Receives::kDepth);
  }
  queues_->add(*this);
}

uint64_t Lane::queue(const Request& request) {
  if (chain_.full()) post_chain();
  const uint64_t number = posted_ + chain_.size() + 1;
  chain_.append(request).id(number);
  news_.add(flow_.among_news, flow_);  // so that it is flushed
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
  if (const verbs::Posted posted = pair_.post(chain_); !posted) note_refusal(posted.error);
  chain_.clear();
}

// It must not throw in the middle of a poll, which would lose other lanes' completions.
template <class Describe>
void Lane::fail_with(Describe describe) noexcept {
  if (!failure_.empty()) return;
  news_.add(flow_.among_news, flow_);
  try {
    failure_ = describe();
  } catch (const std::exception&) {
    failure_ = "cause unknown";  // short enough to need no memory
  }
}

void Lane::note_failure(std::string_view what) noexcept {
  fail_with([&] { return what; });
}

void Lane::note_refusal(int error) noexcept {
  fail_with([&] { return text("the card refused a request (", system_text(error), "); see dmesg"); });
}

void Lane::note_failure(const verbs::Completion& completion) noexcept {
  fail_with([&] {
    const uint32_t vendor = completion.vendor_error();
    return text(name(completion.status()), vendor ? text(" (vendor error 0x", std::hex, vendor, ")") : "", ": ",
                remedy(completion.status()));
  });
}

}  // namespace tutti::core
