#include "lib/transport/tcp/compressor.h"

#include <algorithm>
#include <utility>

#include "lib/net/socket.h"

namespace tutti::core {
namespace {

// In bytes per second, with room for a core that encodes, decodes, encrypts and copies.
constexpr double kEntropyPaysBelow = 400e6, kZerosPayBelow = 1.4e9;
constexpr size_t kBytesPerSample = 128 << 10, kBytesPerSampleIfFast = 4 << 20;  // each takes a system call
constexpr Duration kCountingPeriod = 100ms;
constexpr unsigned kMostSkipped = 32;

double median(std::array<double, 5> values) { return std::ranges::sort(values), values[2]; }

}  // namespace

// Links that share a port are each slow, while the rank's one core may have all that it can do.
unsigned Compressor::count_senders(Estimate& link) {
  if (const int64_t now = Clock::now().time_since_epoch() / kCountingPeriod; now != period_) {
    earlier_senders_ = now == period_ + 1 ? senders_ : 0;
    period_ = now, senders_ = 0;
  }
  senders_ += std::exchange(link.period, period_) != period_;
  return std::max(senders_, earlier_senders_);
}

// A rate that was taken while the sender had too little to send is only a lower bound.
void Compressor::sample(Estimate& link, std::span<const Descriptor> sockets) {
  const DeliveryRate delivery = delivery_rate(sockets[0]);
  const auto rate = static_cast<double>(delivery.bytes_per_second * sockets.size());
  if (rate > (delivery.sender_limited ? median(link.rates) : 0)) {
    std::shift_left(link.rates.begin(), link.rates.end(), 1);
    link.rates.back() = rate;
  }
  const double total = median(link.rates) * count_senders(link);
  link.effort = total < kEntropyPaysBelow ? Effort::entropy : total < kZerosPayBelow ? Effort::zeros : Effort::none;
  link.until_sample = static_cast<int64_t>(rate < kEntropyPaysBelow ? kBytesPerSample : kBytesPerSampleIfFast);
}

std::span<const std::byte> Compressor::attempt(std::span<const std::byte> block, Estimate& link,
                                               std::span<const Descriptor> sockets) noexcept try {
  if (!setting_ && (link.until_sample -= std::ssize(block)) <= 0) sample(link, sockets);
  const Effort effort = setting_ ? Effort::entropy : link.effort;
  if (effort == Effort::none || (!setting_ && link.skipped++ < link.pause)) return {};
  codec_.reserve(block.size());
  const std::span stored = codec_.compress(block, effort, block.size() / 16 * (effort == Effort::entropy ? 15 : 8));
  link.pause = stored.empty() ? std::min(2 * link.pause + 1, kMostSkipped) : 0;
  link.skipped = 0;
  return stored;
} catch (const std::bad_alloc&) {
  return {};
}

}  // namespace tutti::core
