#include "lib/net/rate_probe.h"

#include <sys/socket.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <deque>

namespace tutti::core {
namespace {

constexpr size_t kLongestPiece = 256 << 10, kPlentyToTime = 3 << 20;
constexpr Duration kTimeToMeet = 500ms;    // for a peer that is late
constexpr Duration kTimeToConnect = 10ms;  // once the first network has, as a firewall may never answer
constexpr Duration kProbeTurn = 1ms;

double seconds_in(Duration time) { return std::chrono::duration<double>(time).count(); }

// A request is one byte: the logarithm of a piece's size.
class ProbeSender {
 public:
  explicit ProbeSender(Descriptor socket) : socket_(std::move(socket)) {}

  bool ended() const { return !socket_; }
  bool sending() const { return asked_ && socket_; }
  pollfd interest() const { return {socket_.get(), static_cast<short>(pieces_.empty() ? POLLIN : POLLIN | POLLOUT)}; }

  void advance(const std::byte* data) {
    std::array<uint8_t, 64> requests{};
    const ssize_t count = recv(socket_.get(), requests.data(), requests.size(), 0);
    if (count == 0 || (count < 0 && errno != EAGAIN)) socket_ = {};
    for (ssize_t at = 0; at < count; ++at) pieces_.push_back(std::min(size_t{1} << requests[at] % 32, kLongestPiece));
    asked_ |= count > 0;
    for (size_t turn = 0; turn < kLongestPiece && !pieces_.empty();) {
      // Pieces that the kernel had joined would leave a shaped port together.
      const ssize_t sent = send(socket_.get(), data, pieces_.front(), MSG_NOSIGNAL | MSG_EOR);
      if (sent <= 0) return;
      turn += sent;
      if ((pieces_.front() -= sent) == 0) pieces_.pop_front();
    }
  }

 private:
  Descriptor socket_;
  std::deque<size_t> pieces_;
  bool asked_ = false;
};

class ProbeReceiver {
 public:
  ProbeReceiver(const IpAddress& address, const Key& key, Duration duration)
      : channel(address ? dial(Address(address)) : Descriptor(), key, {Purpose::link}, true, 0),
        longest_queue_(seconds_in(duration) / 5) {}

  bool connecting() const { return !channel.closed() && !remote_address(channel.socket()); }
  size_t received() const { return received_; }
  bool greeting() const { return !channel.closed() && !channel.open(); }

  void advance(std::byte* place, Time start) {
    const ssize_t got = recv(channel.socket().get(), place, kLongestPiece, 0);
    if (got == 0 || (got < 0 && errno != EAGAIN)) return channel.close(0);
    const double elapsed = seconds_in(Clock::now() - start);
    if (got > 0) arrivals_.push_back({elapsed, received_ += got, received_ == asked_});
    const size_t limit = window({elapsed, received_}), piece = std::min(std::bit_floor(limit / 2), kLongestPiece);
    const std::string requests((std::max(received_ + limit, asked_) - asked_) / piece, std::countr_zero(piece));
    if (requests.empty()) return;
    asked_ +=
        piece * std::max<ssize_t>(send(channel.socket().get(), requests.data(), requests.size(), MSG_NOSIGNAL), 0);
  }

  // The median over slices of the time, each from one arrival to a later one, is moved by neither a pause nor the burst
  // that follows it. The start is left out, for a port's burst and TCP's slow start.
  double rate(double elapsed) const {
    constexpr double kSlice = 0.075;
    const auto first = arrival_after(kLeftOut * elapsed);
    std::vector<double> rates;
    for (auto from = first, to = first; from != arrivals_.end(); from = to)
      if ((to = arrival_after(from->time + kSlice * elapsed)) != arrivals_.end())
        rates.push_back(static_cast<double>(to->bytes - from->bytes) / (to->time - from->time));
    std::ranges::sort(rates);
    if (!rates.empty()) return rates[rates.size() / 2];
    const size_t late = received_ - bytes_by(kLeftOut * elapsed);
    return static_cast<double>(std::max(late, kLeastWindow / 4)) / ((1 - kLeftOut) * elapsed);
  }

  // A port that sets the rate has a queue, and an even pace. Without them it is the processes that have set it.
  bool unsettled(double elapsed) const {
    const size_t first = bytes_by(kLeftOut * elapsed), middle = bytes_by(kMiddle * elapsed);
    size_t without_queue = 0;
    for (auto at = arrival_after(kLeftOut * elapsed); at != arrivals_.end(); ++at)
      if (at->last_asked_for) without_queue += at->bytes - (at == arrivals_.begin() ? 0 : std::prev(at)->bytes);
    return 3 * without_queue > received_ - first || received_ - middle > 3 * (middle - first + kLeastWindow);
  }

  // Whether the window, more than the port, may have set the rate.
  bool latency_bound(double elapsed) const {
    const auto late = arrival_after(kMiddle * elapsed);
    return late != arrivals_.end() && 2 * rate(elapsed) * round_trip() > static_cast<double>(window(*late));
  }
  double round_trip() const { return seconds_in(least_round_trip(channel.socket())); }

  Channel channel;

 private:
  struct Progress {
    double time;
    size_t bytes;
    bool last_asked_for = false;
  };
  static constexpr size_t kLeastWindow = 4 << 10;
  static constexpr double kLeftOut = 0.4, kMiddle = (1 + kLeftOut) / 2;  // of the time

  size_t window(Progress so_far) const {
    constexpr double kPastAnyBurst = 96 << 10, kMostWindow = 8 << 20;
    const auto bytes = static_cast<double>(so_far.bytes);
    const double share =
        std::min(std::pow(bytes / kPastAnyBurst, 2), longest_queue_ / std::max(so_far.time, longest_queue_));
    return static_cast<size_t>(std::clamp<double>(share * bytes, kLeastWindow, kMostWindow));
  }
  std::vector<Progress>::const_iterator arrival_after(double time) const {
    return std::ranges::upper_bound(arrivals_, time, {}, &Progress::time);
  }
  size_t bytes_by(double time) const {
    const auto next = arrival_after(time);
    return next == arrivals_.begin() ? 0 : std::prev(next)->bytes;
  }

  const double longest_queue_;  // seconds
  std::vector<Progress> arrivals_;
  size_t asked_ = 0, received_ = 0;
};

class RateProbe {
 public:
  RateProbe(Acceptor& listener, const Key& key, std::span<const IpAddress> peer, Duration duration)
      : listener_(listener), duration_(duration) {
    for (const IpAddress& address : peer) receivers_.emplace_back(address, key, duration);
  }

  ProbeResult run() {
    const Time give_up = Clock::now() + kTimeToMeet;
    for (Time now = Clock::now(); !receivers_.empty() || (!served() && now < give_up + kTimeToMeet);) {
      serve();
      if (!start_ && (connect(now) || now > give_up)) start_ = Clock::now();
      if (start_ && !receivers_.empty()) receive();
      const bool streaming = (start_ && !receivers_.empty()) || std::ranges::any_of(senders_, &ProbeSender::sending);
      if (!receivers_.empty() || !served()) wait();
      const Time before = std::exchange(now, Clock::now());
      if (streaming && now - before > 2 * kProbeTurn) lost_ += now - before;
      if (streaming) streamed_ += now - before;
    }
    result_.disturbed |= 3 * lost_ > streamed_;
    return result_;
  }

 private:
  bool served() const { return !senders_.empty() && std::ranges::all_of(senders_, &ProbeSender::ended); }

  void serve() {
    for (Channel& caller : listener_.admit()) senders_.emplace_back(std::move(caller).release().descriptor);
    for (ProbeSender& sender : senders_) sender.advance(buffer_.data());
  }

  // True once no more networks are to be waited for.
  bool connect(Time now) {
    for (ProbeReceiver& receiver : receivers_) receiver.channel.pump();
    if (receivers_[0].greeting()) met_ = now;
    return std::ranges::none_of(receivers_, [&](const ProbeReceiver& receiver) {
      return receiver.greeting() && (now - met_ < kTimeToConnect || !receiver.connecting());
    });
  }

  void receive() {
    const Duration elapsed = Clock::now() - *start_;
    for (ProbeReceiver& receiver : receivers_) {
      if (!receiver.channel.open())
        receiver.channel.close(0);
      else if (duration_ > 0s)
        receiver.advance(buffer_.data(), *start_);
    }
    const bool plenty =
        elapsed >= kLeastProbeTime && std::ranges::any_of(receivers_, [](const ProbeReceiver& receiver) {
          return receiver.received() >= kPlentyToTime;
        });
    if (elapsed < duration_ && !plenty && receivers_[0].channel.open()) return;
    for (size_t at = 0; at < receivers_.size(); ++at) {
      const ProbeReceiver& receiver = receivers_[at];
      if (!receiver.channel.open()) continue;
      result_.rates.at(at) = duration_ > 0s ? static_cast<float>(receiver.rate(seconds_in(elapsed))) : HUGE_VALF;
      if (receiver.latency_bound(seconds_in(elapsed)))
        result_.latency_bound |= 1 << at;
      else
        result_.disturbed |= receiver.unsettled(seconds_in(elapsed));
      if (result_.rates[at] == std::ranges::max(result_.rates))
        result_.round_trip = static_cast<float>(receiver.round_trip());
    }
    receivers_.clear();
  }

  void wait() const {
    std::vector<pollfd> interests;
    listener_.add_interests(interests);
    for (const ProbeSender& sender : senders_) interests.push_back(sender.interest());
    for (const ProbeReceiver& receiver : receivers_) interests.push_back(receiver.channel.interest());
    wait_for(interests, kProbeTurn);
  }

  Acceptor& listener_;
  const Duration duration_;
  std::vector<std::byte> buffer_{kLongestPiece};
  std::vector<ProbeSender> senders_;
  std::vector<ProbeReceiver> receivers_;
  Time met_ = Clock::now();
  std::optional<Time> start_;
  Duration streamed_{}, lost_{};
  ProbeResult result_;
};

}  // namespace

ProbeResult probe_rates(Acceptor& listener, const Key& key, std::span<const IpAddress> peer, Duration duration) try {
  return RateProbe(listener, key, peer, duration).run();
} catch (const std::exception&) {
  return {};
}

}  // namespace tutti::core
