#include "lib/net/channel.h"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr std::array<char, 4> kMagic{'T', 'u', 't', '2'};
// A rank that is dropped by either limit dials again.
constexpr Duration kTimeToProve = 10s;

size_t most_callers() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::clamp<rlim_t>(descriptors.rlim_cur / 8, 4, 1024);
}

}  // namespace

Channel::Channel(Descriptor socket, const Key& key, Identity mine, bool dialled, size_t longest_frame)
    : socket_(std::move(socket)), key_(key), mine_{kMagic, mine}, dialled_(dialled), longest_frame_(longest_frame) {
  if (!same_user(socket_)) close(EACCES);
  if (dialled && !closed()) greet();
}

pollfd Channel::interest() const {
  return {closed() ? -1 : socket_.get(), static_cast<short>(out_.empty() ? POLLIN : POLLIN | POLLOUT)};
}

void Channel::close(int error) {
  state_ = State::closed;
  if (error_ == 0) error_ = error;
}

// A failed write does not close the channel: what the other end said before it went must still be read.
void Channel::write() {
  while (!out_.empty()) {
    const ssize_t sent = ::send(socket_.get(), out_.data(), out_.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) return;
    if (sent < 0 && error_ == 0) error_ = errno;
    out_.erase(0, sent < 0 ? out_.size() : sent);
  }
  out_.shrink_to_fit();
}

bool Channel::fill(size_t bytes) {
  while (!closed() && in_.size() < bytes) {
    std::array<char, 16384> piece;
    const ssize_t got = recv(socket_.get(), piece.data(), std::min(piece.size(), bytes - in_.size()), 0);
    if (got < 0 && errno == EAGAIN) return false;
    if (got <= 0)
      close(got < 0 ? errno : 0);
    else
      in_.append(piece.data(), got);
  }
  return !closed();
}

// The dialler's nonce names the session.
void Channel::greet() {
  mine_.nonce = random_key();
  if (mine_.identity.purpose == Purpose::rendezvous) {
    cpace_.emplace(bytes_of(key_), "tutti rendezvous", bytes_of((dialled_ ? mine_ : theirs_).nonce), random_key());
    mine_.share = cpace_->share();
  }
  out_ += bytes_of(mine_);
}

// False if the other end's greeting cannot be a true one.
bool Channel::agree() {
  const Greeting &first = dialled_ ? mine_ : theirs_, &second = dialled_ ? theirs_ : mine_;
  Key common = prove(key_, bytes_of(std::array{first, second}));
  if (cpace_) {
    const auto agreed = cpace_->finish({first.share, bytes_of(first)}, {second.share, bytes_of(second)}, dialled_);
    cpace_.reset();
    if (!agreed) return false;
    common = digest(bytes_of(*agreed));
  }
  keys_ = {prove(common, "dialler"), prove(common, "acceptor")};
  if (!dialled_) std::swap(keys_.send, keys_.receive);
  return true;
}

void Channel::give_proof() {
  ciphers_.emplace(derive(keys_, "frames"));
  out_ += bytes_of(prove(keys_.send, "proof"));
  proved_ = true;
}

void Channel::pump() {
  write();
  if (state_ == State::greeting) {
    const bool whole = fill(sizeof theirs_);
    if (in_.size() >= kMagic.size() && !in_.starts_with(bytes_of(kMagic))) return close(EPROTO);
    if (!whole) return;
    in_.copy(reinterpret_cast<char*>(&theirs_), sizeof theirs_);
    if (!dialled_) greet(), write();
    // A TCP socket that dials a free port of its own host can be connected to itself.
    if (theirs_.nonce == mine_.nonce || !agree()) return close(EPROTO);
    in_.clear();
    state_ = State::proof;
    if (dialled_) give_proof();
    write();
  }
  if (state_ == State::proof && fill(sizeof(Key))) {
    Key proof;
    in_.copy(reinterpret_cast<char*>(proof.data()), proof.size());
    if (!verify(keys_.receive, "proof", proof)) {
      if (!dialled_) out_ += bytes_of(Key{}), write();
      return close(EKEYREJECTED);
    }
    if (!dialled_) give_proof();
    in_.clear();
    state_ = State::open;
    write();
  }
}

// A frame is two records, its length and its bytes, so that a damaged length is not waited for.
void Channel::send(std::string_view frame) {
  if (!socket_ || (!ciphers_ && closed())) return;  // it has no socket once it has been moved from
  if (!ciphers_) fail(TUTTI_ERR_INTERNAL, "a frame was sent before its channel's handshake");
  const auto length = static_cast<uint32_t>(frame.size());
  const size_t start = out_.size(), body = start + sizeof length + Cipher::kTagBytes;
  out_.resize(body + length + Cipher::kTagBytes);
  ciphers_->out.seal(&out_[start], &length, sizeof length);
  ciphers_->out.seal(&out_[body], frame.data(), length);
  write();
}

// An orderly end would tell the other end that this process has exited.
bool Channel::fill_and_open(size_t bytes) {
  if (!fill(bytes + Cipher::kTagBytes)) return false;
  if (ciphers_ && ciphers_->in.open(in_.data(), bytes)) return in_.resize(bytes), true;
  reset_on_close(socket_);
  close(ECONNABORTED);
  return false;
}

std::optional<std::string> Channel::receive() {
  if (!open()) return {};
  if (!length_) {
    if (!fill_and_open(sizeof(uint32_t))) return {};
    std::memcpy(&length_.emplace(), in_.data(), sizeof(uint32_t));
    in_.clear();
    if (*length_ > longest_frame_) close(EMSGSIZE);
  }
  if (!fill_and_open(*length_)) return {};
  length_.reset();
  return std::exchange(in_, {});
}

Acceptor::Acceptor(Descriptor listener, const Key& key, Identity mine, size_t longest_frame)
    : listener_(std::move(listener)), key_(key), mine_(mine), longest_frame_(longest_frame) {
  keep_spare();
}

void Acceptor::keep_spare() {
  if (!spare_ && callers_.empty()) spare_ = Descriptor([] { return eventfd(0, EFD_CLOEXEC); });
}

void Acceptor::add_interests(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({listener_.get(), POLLIN});
  for (const auto& caller : callers_) descriptors.push_back(caller.second.interest());
}

// Drops the oldest caller that has had this long to greet, or a second to prove itself. False if there is none.
bool Acceptor::evict(Time now, Duration least_age) {
  const auto idle = std::ranges::find_if(callers_, [&](const auto& caller) {
    return !caller.second.open() && now - caller.first >= (caller.second.greeted() ? 1s : least_age);
  });
  if (idle == callers_.end()) return false;
  callers_.erase(idle);
  return true;
}

// False if there is no point in trying again now.
bool Acceptor::accept(Time now) {
  if (Descriptor socket = accept_from(listener_)) {
    if (callers_.size() >= most_callers()) evict(now, 0s);
    callers_.emplace_back(now, Channel(std::move(socket), key_, mine_, false, longest_frame_)).second.pump();
    return true;
  }
  pollfd waiting{listener_.get(), POLLIN};
  if ((errno != EMFILE && errno != ENFILE) || poll(&waiting, 1, 0) <= 0) return false;
  if (!callers_.empty()) return evict(now, 100ms);
  if (!spare_) fail_system("accept a connection", EMFILE);
  spare_ = {};
  return true;
}

std::list<Channel> Acceptor::admit() {
  const Time now = Clock::now();
  for (int taken = 0; taken < 64 && accept(now); ++taken) continue;
  std::list<Channel> admitted;
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    Channel& channel = caller->second;
    channel.pump();
    const bool open = channel.open(), stale = now - caller->first > kTimeToProve;
    turned_away_ += channel.error() == EKEYREJECTED;
    if (channel.error() == EKEYREJECTED && mine_.job && channel.peer().job == mine_.job) lookalike_ = channel.peer();
    const bool over = open || stale || channel.closed();
    if (open) admitted.push_back(std::move(channel));
    caller = over ? callers_.erase(caller) : std::next(caller);
  }
  keep_spare();
  return admitted;
}

}  // namespace tutti::core
