// On the wire, a message is its header and then its payload, padded to 8 bytes. The kernel's buffers are the granted
// memory, and its window the credit.
#include "lib/transport/tcp/transport.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "lib/net/socket.h"
#include "lib/transport/poller.h"

namespace tutti::core {
namespace {

size_t wire_size(size_t payload) { return sizeof(Header) + (payload + 7) / 8 * 8; }

class TcpLink final : public Link {
 public:
  TcpLink(LinkRequest request, Poller<TcpLink>& poller, Counters& counters)
      : socket_(std::move(request.socket)),
        max_payload_(request.max_payload),
        poller_(poller),
        counters_(counters),
        out_(allocate()) {
    buffers_.push_back({allocate()});
  }
  ~TcpLink() override { poller_.remove(socket_); }

  bool establish() override {
    poller_.add(socket_, EPOLLIN | EPOLLOUT, this);
    return true;
  }

  // One message at a time waits for the kernel to take it.
  std::byte* reserve(size_t /*bytes*/, const std::byte* /*spent*/) override {
    if (issued_ != settled_) flush();
    return issued_ == settled_ && !unwritable_ ? out_.get() + sizeof(Header) : nullptr;
  }

  void send(const Header& header) override {
    queue(header, 0);
    flush();
  }

  void send_from(const Header& header, std::byte* room, const std::byte* payload, Region* /*region*/) override {
    constexpr size_t kWorthGathering = 2048;
    size_t sent = 0;
    if (header.bytes >= kWorthGathering) {
      static constexpr std::array<std::byte, 8> kPadding{};
      std::array pieces{
          iovec{const_cast<Header*>(&header), sizeof header}, iovec{const_cast<std::byte*>(payload), header.bytes},
          iovec{const_cast<std::byte*>(kPadding.data()), wire_size(header.bytes) - sizeof header - header.bytes}};
      const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
      sent = written(sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
    }
    const size_t gone = std::min<size_t>(header.bytes, sent - std::min(sent, sizeof header));
    stage(room + gone, payload + gone, header.bytes - gone);
    counters_.bytes_copied += header.bytes - gone;
    queue(header, sent);
    if (sent == 0 || sent == out_end_) flush();
  }

  void flush() override {
    if (out_start_ < out_end_)
      out_start_ += written(::send(socket_.get(), out_.get() + out_start_, out_end_ - out_start_, MSG_NOSIGNAL));
    if (out_start_ == out_end_) settled_ = issued_;
  }

  bool receive(Arrival& arrival) override {
    size_t needed = whole_size();
    if (end_ - start_ < needed && (!read(needed) || end_ - start_ < (needed = whole_size()))) return false;
    ReceiveBuffer& buffer = buffers_[current_];
    const std::byte* message = buffer.memory.get() + start_;
    arrival = {reinterpret_cast<const Header*>(message), message + sizeof(Header), current_};
    start_ += needed;
    in_use_ += buffer.lent++ == 0;
    return true;
  }

  void release(uint32_t token) override { in_use_ -= --buffers_[token].lent == 0; }
  // One call holds at most twice the depth.
  bool congested() const override { return in_use_ > 2 * kTcpTraits.depth + 1; }

  // A rank that is about to sleep has no pipeline to feed.
  void arm() override {
    while (buffers_.size() > std::max(current_ + 1, 2U) && buffers_.back().lent == 0) buffers_.pop_back();
  }

  // Closing with unread input would reset the connection, and discard what the kernel has not sent.
  void close(Time deadline) override {
    for (int unsent = 1; Clock::now() < deadline; wait_for({}, 200us)) {
      flush();
      ssize_t got = 0;
      while ((got = recv(socket_.get(), buffers_[0].memory.get(), max_payload_, 0)) > 0) continue;
      if (got == 0 || errno != EAGAIN || ioctl(socket_.get(), SIOCOUTQ, &unsent) != 0) return;
      if (unsent == 0 && issued_ == settled_) return;
      // Bytes that have left need only their acknowledgement, which a peer that is not reading may delay.
      if (issued_ == settled_ && ioctl(socket_.get(), SIOCOUTQNSD, &unsent) == 0 && unsent == 0 &&
          remote_address(socket_).loopback())
        return;
    }
  }

  bool quiet() const { return drained_ && end_ - start_ < sizeof(Header); }
  void note_news() { drained_ = false; }

 private:
  // Arrivals are lent from the buffer that they were read into; reading moves to another when it is full.
  struct ReceiveBuffer {
    std::unique_ptr<std::byte[]> memory;
    uint32_t lent = 0;
  };

  size_t buffer_size() const { return wire_size(max_payload_) + sizeof(Header); }
  std::unique_ptr<std::byte[]> allocate() const { return std::make_unique_for_overwrite<std::byte[]>(buffer_size()); }

  void queue(const Header& header, size_t sent) {
    std::memcpy(out_.get(), &header, sizeof header);
    out_start_ = sent;
    out_end_ = wire_size(header.bytes);
    std::memset(out_.get() + sizeof header + header.bytes, 0, out_end_ - sizeof header - header.bytes);
    ++issued_;
  }

  size_t written(ssize_t result) {
    if (result < 0 && errno != EAGAIN && !std::exchange(unwritable_, true)) fault_ = system_text(errno);
    return std::max<ssize_t>(result, 0);
  }

  // Of the next message, as far as is known. One that is too long never becomes whole.
  size_t whole_size() {
    if (end_ - start_ < sizeof(Header)) return sizeof(Header);
    const size_t bytes = reinterpret_cast<const Header*>(buffers_[current_].memory.get() + start_)->bytes;
    if (bytes <= max_payload_) return wire_size(bytes);
    fault_ = "it sent a message that is longer than agreed";
    return SIZE_MAX;
  }

  bool read(size_t needed) {
    if (needed == SIZE_MAX) return false;
    if (start_ + needed > buffer_size() || (buffers_[current_].lent == 0 && start_ > 0)) {
      const uint32_t previous = current_;
      if (buffers_[current_].lent) current_ = std::ranges::find(buffers_, 0U, &ReceiveBuffer::lent) - buffers_.begin();
      if (current_ == buffers_.size()) buffers_.push_back({allocate()});
      std::memmove(buffers_[current_].memory.get(), buffers_[previous].memory.get() + start_, end_ - start_);
      end_ -= std::exchange(start_, 0);
    }
    // Past a large message, only the next header is read: its payload then starts a buffer, and need not be moved.
    const size_t stop = needed > kLookAhead ? start_ + needed + sizeof(Header) : start_ + kLookAhead;
    const size_t wanted = std::min(stop, buffer_size()) - end_;
    const ssize_t got = recv(socket_.get(), buffers_[current_].memory.get() + end_, wanted, 0);
    drained_ = got < static_cast<ssize_t>(wanted);
    if (got <= 0 && (got == 0 || errno != EAGAIN) && fault_.empty())
      fault_ = got == 0 ? "the connection was closed" : system_text(errno);
    end_ += std::max<ssize_t>(got, 0);
    return got > 0 && (drained_ || end_ - start_ >= whole_size() || read(whole_size()));
  }

  static constexpr size_t kLookAhead = 68 << 10;

  Descriptor socket_;
  const size_t max_payload_;
  Poller<TcpLink>& poller_;
  Counters& counters_;
  std::unique_ptr<std::byte[]> out_;
  size_t out_start_ = 0, out_end_ = 0;
  bool unwritable_ = false, drained_ = false;
  std::vector<ReceiveBuffer> buffers_;
  uint32_t current_ = 0, in_use_ = 0;
  size_t start_ = 0, end_ = 0;  // what has been read and not delivered
};

class TcpTransport final : public Transport {
 public:
  explicit TcpTransport(Counters& counters) : counters_(counters) {}

  std::unique_ptr<Link> open(LinkRequest request) override {
    return std::make_unique<TcpLink>(std::move(request), poller_, counters_);
  }
  void poll() override {
    poller_.collect([](TcpLink& link) { link.note_news(); });
  }
  bool quiet(const Link& link) const override { return static_cast<const TcpLink&>(link).quiet(); }
  int descriptor() const override { return poller_.descriptor(); }

 private:
  Counters& counters_;
  Poller<TcpLink> poller_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(Counters& counters) { return std::make_unique<TcpTransport>(counters); }

}  // namespace tutti::core
