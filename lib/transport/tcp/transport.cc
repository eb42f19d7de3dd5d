// The kernel's buffers are the granted memory, and its window the credit. What the peer's kernel has acknowledged can
// still be read after a reset, so only the rest is kept for repeating. A message is compressed and encrypted on its way
// into that copy, and repeated as it was sent. Over several networks the stream is striped, beneath all of that.
#include "lib/transport/tcp/transport.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>

#include "lib/net/poller.h"
#include "lib/net/socket.h"
#include "lib/transport/tcp/compressor.h"
#include "lib/transport/tcp/framing.h"
#include "lib/transport/tcp/history.h"
#include "lib/transport/tcp/stripes.h"

namespace tutti::core {
namespace {

constexpr const char* kDamaged = "a message arrived damaged";

std::string ends_text(const Descriptor& socket) {
  const IpAddress here = local_address(socket), there = remote_address(socket);
  return here && there ? text(Address(here).text(), " here and ", Address(there).text(), " there") : "";
}

bool between_machines(const Descriptor& socket) { return local_address(socket).bytes != remote_address(socket).bytes; }

class TcpLink final : public Link, Recovery {
 public:
  TcpLink(LinkRequest request, const TcpRails& rails, bool in_clear, Compressor& compressor, Poller<TcpLink>& poller,
          Counters& counters)
      : rails_(rails),
        max_payload_(request.max_payload),
        compressor_(compressor),
        poller_(poller),
        counters_(counters),
        keys_(derive(request.keys, "data")),
        framing_(in_clear ? Framing() : Framing(keys_)),
        history_(framing_.size(max_payload_)) {
    recovery_ = this;
    buffers_.push_back({allocate()});
    if (!rails.addresses.empty() && between_machines(request.socket))
      handshake_ =
          std::make_unique<RailHandshake>(rails, KeyedSocket{std::move(request.socket), request.keys}, request.dialled);
    else
      sockets_.push_back(std::move(request.socket));
  }
  ~TcpLink() override {
    for (const Descriptor& socket : sockets_) poller_.remove(socket);
  }

  bool establish() override {
    if (handshake_) {
      if (!handshake_->advance()) return false;
      sockets_ = handshake_->take_sockets();
      stripes_.rails = sockets_.size();
      path_ = {.shortfall = handshake_->shortfall(), .rails = handshake_->made()};
      handshake_.reset();
    }
    for (const Descriptor& socket : sockets_) {
      poller_.add(socket, EPOLLIN | EPOLLOUT, this);
      path_.ends += (path_.ends.empty() ? "" : "; ") + ends_text(socket);
    }
    if (!rails_.name.empty() && path_.shortfall.empty() && between_machines(sockets_[0]))
      path_.ends += ", on " + rails_.name;
    path_.heals = true;
    return true;
  }

  // One message at a time waits for the kernel to take it.
  std::byte* reserve(size_t bytes, const std::byte* /*spent*/) override {
    if (issued_ != settled_) flush();
    if (issued_ != settled_ || unwritable_) return nullptr;
    const size_t size = framing_.size(bytes);
    return history_.has_room(size) || history_.make_room(size, acknowledged()) ? payload_room() : nullptr;
  }

  void send(const Header& header) override {
    if (!queue_compressed(header, payload_room())) queue(header, payload_room());
    flush();
  }

  void send_from(const Header& header, std::byte* /*room*/, const std::byte* payload, Region* /*region*/) override {
    constexpr size_t kWorthGathering = 2048, kWorthAsking = 16 << 10;
    if (queue_compressed(header, payload)) return flush();
    const uint64_t start = written_;
    if (header.bytes >= kWorthGathering && !framing_.encrypted()) gather(header, payload);
    // On a network that keeps up, little of a long message is still under way by now.
    const uint64_t arrived = written_ - start >= kWorthAsking ? std::max(acknowledged(), start) - start : 0;
    if (arrived < sizeof header) {
      queue(header, payload);
      counters_.bytes_copied += header.bytes;
    } else {
      const size_t gone = std::min<size_t>(arrived - sizeof header, header.bytes) / 8 * 8;
      history_.skip(sizeof header + gone);
      queue_tail({payload + gone, header.bytes - gone});
    }
    if (written_ == start || written_ == history_.end()) flush();
  }

  void flush() override {
    while (written_ != history_.end() && !unwritable_) {
      const auto [rail, most] = stripes_.at(written_);
      const std::span unsent = history_.from(written_);
      const size_t bytes = std::min(unsent.size(), most);
      if (!note_written(::send(sockets_[rail].get(), unsent.data(), bytes, MSG_NOSIGNAL), bytes)) break;
    }
    if (written_ == history_.end()) settled_ = issued_;
  }

  bool receive(Arrival& arrival) override {
    size_t needed = whole_size();
    if (end_ - start_ < needed && (!read_more(needed) || end_ - start_ < (needed = whole_size()))) return false;
    std::byte* const message = buffers_[current_].memory.get() + start_;
    const Header& header = *reinterpret_cast<const Header*>(message);
    arrival = {&header, message + framing_.payload_offset(), current_};
    if (header.link_word) compressor_.codec().reserve(header.bytes), arrival.token = other_unlent_buffer();
    if (!framing_.open_payload(message)) return note_damage(start_ + framing_.payload_offset()), false;
    if (header.link_word) {
      const std::span block(buffers_[arrival.token].memory.get(), header.bytes);
      if (!compressor_.codec().expand({arrival.payload, header.link_word}, block))
        return note_damage(start_), path_.heals = false, false;
      arrival.payload = block.data();
    }
    start_ += needed;
    in_use_ += buffers_[arrival.token].lent++ == 0;
    return true;
  }

  void release(uint32_t token) override { in_use_ -= --buffers_[token].lent == 0; }
  // One call holds at most twice the depth.
  bool congested() const override { return in_use_ > 2 * kTcpTraits.depth + 1; }

  // A rank that is about to sleep has no pipeline to feed.
  void arm() override {
    while (buffers_.size() > std::max(current_ + 1, 2U) && buffers_.back().lent == 0) buffers_.pop_back();
    if (history_.grown()) history_.shrink(acknowledged());
  }

  // Closing with unread input would reset the connection, and discard what the kernel has not sent.
  bool finish() override {
    closed_ = true;
    start_ = end_;
    flush();
    discard_input();
    if (unwritable_ || !fault_.empty() || acknowledged() == history_.end()) return true;
    // Bytes that have left need only their acknowledgement, which a peer that is not reading may delay.
    int unsent = 1;
    return issued_ == settled_ && ioctl(sockets_[0].get(), SIOCOUTQNSD, &unsent) == 0 && unsent == 0 &&
           remote_address(sockets_[0]).loopback();
  }

  uint64_t activity() const override {
    uint64_t bytes = 0;
    for (const Descriptor& socket : sockets_) bytes += bytes_exchanged(socket);
    return bytes;
  }

  // The control plane watches only the network on which it runs.
  void diagnose() override {
    if (rails_.addresses.empty() || path_.rails == 0) return;
    for (const Descriptor& socket : sockets_)
      if (has_lost_its_peer(socket, std::min<Duration>(rails_.keepalive / 2, 5s)))
        unwritable_ = true, note_fault("a network stopped carrying");
  }

  void halt() override { unwritable_ = true; }
  uint64_t tally() override { return tallied_ = read_; }

  // It starts with its key, and travels by the control plane. After a reset at the end of a handshake the two ends may
  // have taken different connections, so that nothing has arrived, and their keys differ.
  std::string missing(uint64_t tally) override {
    if (tally < history_.begin() || tally > history_.end())
      fail(TUTTI_ERR_TRANSPORT,
           "data was lost after it had been acknowledged, as happens when a proxy fails or the network damages it");
    const std::span rest = history_.from(tally);
    return std::string(bytes_of(keys_.send)).append(reinterpret_cast<const char*>(rest.data()), rest.size());
  }

  std::string complete(std::string_view missing) override {
    if (closed_) return {};
    std::string rest(reinterpret_cast<const char*>(buffers_[current_].memory.get()) + start_, end_ - start_);
    if (read_ < tallied_ || missing.size() < sizeof(Key)) fail(TUTTI_ERR_TRANSPORT, kDamaged);
    SessionKeys theirs{};
    missing.remove_prefix(missing.copy(reinterpret_cast<char*>(theirs.receive.data()), sizeof(Key)));
    if (read_ == 0 && framing_.encrypted()) framing_ = Framing(theirs);
    rest.append(missing.substr(std::min<size_t>(read_ - tallied_, missing.size())));
    auto messages = framing_.open_rest(std::move(rest), compressor_.codec());
    if (!messages) fail(TUTTI_ERR_TRANSPORT, kDamaged);
    return std::move(*messages);
  }

  bool quiet() const { return drained_ && end_ - start_ < sizeof(Header); }
  void note_news() { drained_ = false; }

 private:
  // Arrivals are lent from the buffer that they were read into; reading moves to another when it is full.
  struct ReceiveBuffer {
    std::unique_ptr<std::byte[]> memory;
    uint32_t lent = 0;
  };

  size_t buffer_size() const { return framing_.size(max_payload_) + framing_.payload_offset(); }
  std::byte* payload_room() const { return history_.room() + framing_.payload_offset(); }
  std::unique_ptr<std::byte[]> allocate() const { return std::make_unique_for_overwrite<std::byte[]>(buffer_size()); }

  void gather(const Header& header, const std::byte* payload) {
    static constexpr std::array<std::byte, 8> kPadding{};
    std::array pieces{
        iovec{const_cast<Header*>(&header), sizeof header}, iovec{const_cast<std::byte*>(payload), header.bytes},
        iovec{const_cast<std::byte*>(kPadding.data()), packed_size(header.bytes) - sizeof header - header.bytes}};
    for (size_t left = packed_size(header.bytes); left > 0 && !unwritable_;) {
      const auto [rail, most] = stripes_.at(written_);
      std::array stripe = pieces;
      size_t bytes = 0;
      for (size_t at = 0; at < pieces.size(); ++at) {
        const size_t taken = stripe[at].iov_len = std::min(pieces[at].iov_len, most - bytes);
        pieces[at] = {static_cast<std::byte*>(pieces[at].iov_base) + taken, pieces[at].iov_len - taken};
        bytes += taken;
      }
      const msghdr message{.msg_iov = stripe.data(), .msg_iovlen = stripe.size()};
      if (!note_written(sendmsg(sockets_[rail].get(), &message, MSG_NOSIGNAL), bytes)) return;
      left -= bytes;
    }
  }

  void queue(const Header& header, const std::byte* payload) {
    framing_.write(history_.room(), header, payload);
    history_.append(framing_.size(Framing::stored_bytes(header)));
    ++issued_;
  }

  bool queue_compressed(const Header& header, const std::byte* payload) {
    const std::span stored = compressor_.compress({payload, header.bytes}, estimate_, sockets_);
    if (stored.empty()) return false;
    Header marked = header;
    marked.link_word = stored.size();
    queue(marked, stored.data());
    counters_.tcp_bytes_saved += header.bytes - stored.size();
    return true;
  }

  // Of a message in clear whose start has arrived. With g++ 12, std::ranges::copy would move a span byte by byte.
  void queue_tail(std::span<const std::byte> tail) {
    const size_t padding = -tail.size() % 8;
    std::fill_n(std::copy_n(tail.data(), tail.size(), history_.room()), padding, std::byte{});
    history_.append(tail.size() + padding);
    counters_.bytes_copied += tail.size();
    ++issued_;
  }

  // True if the kernel took all of `offered`.
  bool note_written(ssize_t result, size_t offered) {
    if (result >= 0)
      written_ += result, counters_.tcp_bytes_written += result;
    else if (errno != EAGAIN)
      unwritable_ = true, note_fault(system_text(errno));
    return result == static_cast<ssize_t>(offered);
  }

  void note_fault(const std::string& what) {
    if (fault_.empty()) fault_ = path_.ends.empty() ? what : text("between ", path_.ends, ": ", what);
  }

  // What has been read from this place on counts as not having arrived, so the peer repeats it if it still can.
  void note_damage(size_t place) {
    read_ -= end_ - place;
    end_ = place;
    damaged_ = true;
    note_fault(kDamaged);
  }

  // How much of the stream the peer's kernel is known to have.
  uint64_t acknowledged() const {
    uint64_t position = written_;
    for (size_t rail = 0; rail < sockets_.size(); ++rail) {
      int under_way = 0;
      if (ioctl(sockets_[rail].get(), SIOCOUTQ, &under_way) != 0) return 0;
      position = std::min(position, stripes_.first_lacking(rail, written_, under_way));
    }
    return position;
  }

  // Both give how many bytes they got.
  size_t read_into(std::byte* place, size_t most) {
    size_t got = 0;
    do {
      const auto [rail, bytes] = stripes_.at(read_);
      got += read_from(sockets_[rail], place + got, std::min(most - got, bytes));
    } while (!drained_ && got < most);
    return got;
  }

  size_t read_from(const Descriptor& socket, std::byte* place, size_t most) {
    const ssize_t got = recv(socket.get(), place, most, 0);
    drained_ = got < static_cast<ssize_t>(most);
    if (got == 0 || (got < 0 && errno != EAGAIN))
      note_fault(got == 0 ? "the connection was closed" : system_text(errno));
    read_ += std::max<ssize_t>(got, 0);
    return std::max<ssize_t>(got, 0);
  }

  void discard_input() {
    for (const Descriptor& socket : sockets_)
      while (read_from(socket, buffers_[0].memory.get(), max_payload_)) continue;
  }

  // Of the next message, as far as is known. One that is damaged or too long never becomes whole.
  size_t whole_size() {
    if (end_ - start_ < framing_.payload_offset()) return framing_.payload_offset();
    const Header* header = framing_.open_header(buffers_[current_].memory.get() + start_);
    if (!header) return note_damage(start_), SIZE_MAX;
    if (header->bytes <= max_payload_ && header->link_word <= header->bytes)
      return framing_.size(Framing::stored_bytes(*header));
    note_fault("it sent a message that is longer than agreed");
    path_.heals = false;
    return SIZE_MAX;
  }

  // If this throws, the link is as it was.
  uint32_t unlent_buffer() { return buffers_[current_].lent == 0 ? current_ : other_unlent_buffer(); }
  uint32_t other_unlent_buffer() {
    uint32_t index = 0;
    while (index < buffers_.size() && (index == current_ || buffers_[index].lent != 0)) ++index;
    if (index == buffers_.size()) buffers_.push_back({allocate()});
    return index;
  }

  bool read_more(size_t needed) {
    if (needed == SIZE_MAX) return false;
    if (closed_) return discard_input(), false;
    if (damaged_) return false;
    if (start_ + needed > buffer_size() || (buffers_[current_].lent == 0 && start_ > 0)) {
      const uint32_t previous = std::exchange(current_, unlent_buffer());
      std::memmove(buffers_[current_].memory.get(), buffers_[previous].memory.get() + start_, end_ - start_);
      end_ -= std::exchange(start_, 0);
    }
    // Past a large message, only the next header is read: its payload then starts a buffer, and need not be moved.
    const size_t stop = needed > kLookAhead ? start_ + needed + framing_.payload_offset() : start_ + kLookAhead;
    const size_t got = read_into(buffers_[current_].memory.get() + end_, std::min(stop, buffer_size()) - end_);
    end_ += got;
    return got > 0 && (drained_ || end_ - start_ >= whole_size() || read_more(whole_size()));
  }

  static constexpr size_t kLookAhead = 68 << 10;

  const TcpRails& rails_;
  std::unique_ptr<RailHandshake> handshake_;
  std::vector<Descriptor> sockets_;
  Stripes stripes_;
  const size_t max_payload_;
  Compressor& compressor_;
  Compressor::Estimate estimate_;
  Poller<TcpLink>& poller_;
  Counters& counters_;
  const SessionKeys keys_;
  Framing framing_;
  History history_;
  uint64_t written_ = 0, read_ = 0, tallied_ = 0;  // positions in the two streams
  bool closed_ = false, unwritable_ = false, drained_ = false, damaged_ = false;
  std::vector<ReceiveBuffer> buffers_;
  uint32_t current_ = 0, in_use_ = 0;
  size_t start_ = 0, end_ = 0;  // what has been read and not delivered
};

class TcpTransport final : public Transport {
 public:
  TcpTransport(Counters& counters, TcpConfig config)
      : counters_(counters), config_(std::move(config)), compressor_(config_.compress) {}

  std::unique_ptr<Link> open(LinkRequest request) override {
    const bool in_clear = request.rank < std::ssize(config_.in_clear) && config_.in_clear[request.rank];
    return std::make_unique<TcpLink>(std::move(request), config_.rails, in_clear, compressor_, poller_, counters_);
  }
  void poll() override {
    poller_.collect([](TcpLink& link) { link.note_news(); });
  }
  bool quiet(const Link& link) const override { return static_cast<const TcpLink&>(link).quiet(); }
  int descriptor() const override { return poller_.descriptor(); }

 private:
  Counters& counters_;
  const TcpConfig config_;
  Compressor compressor_;
  Poller<TcpLink> poller_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(Counters& counters, TcpConfig config) {
  return std::make_unique<TcpTransport>(counters, std::move(config));
}

}  // namespace tutti::core
