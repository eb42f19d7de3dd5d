#include "lib/net/channel.h"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "lib/base/error.h"

namespace tutti::core {
namespace {

constexpr std::array<char, 4> kMagic{'T', 'u', 't', 'i'};
// A rank that is dropped by either limit dials again.
constexpr Duration kTimeToProve = 10s;

size_t most_callers() {
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  return std::clamp<rlim_t>(descriptors.rlim_cur / 8, 4, 1024);
}

}  // namespace

Channel::Channel(Descriptor socket, const Key& key, Identity mine, bool dialled, size_t longest_frame)
    : socket_(std::move(socket)),
      key_(key),
      mine_{kMagic, mine, random_key()},
      dialled_(dialled),
      longest_frame_(longest_frame) {
  if (!same_user(socket_)) close(EACCES);
  if (dialled) out_ = bytes_of(mine_);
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

std::string Channel::statement(bool by_dialler) const {
  return text(by_dialler, bytes_of(dialled_ ? mine_ : theirs_), bytes_of(dialled_ ? theirs_ : mine_));
}

void Channel::pump() {
  const auto give_proof = [&] {
    out_ += bytes_of(prove(key_, statement(dialled_)));
    proved_ = true;
  };
  write();
  if (state_ == State::greeting) {
    const bool whole = fill(sizeof theirs_);
    if (in_.size() >= kMagic.size() && !in_.starts_with(bytes_of(kMagic))) return close(EPROTO);
    if (!whole) return;
    in_.copy(reinterpret_cast<char*>(&theirs_), sizeof theirs_);
    in_.clear();
    // A TCP socket that dials a free port of its own host can be connected to itself.
    if (theirs_.nonce == mine_.nonce) return close(EPROTO);
    state_ = State::proof;
    if (dialled_)
      give_proof();
    else
      out_ += bytes_of(mine_);
    write();
  }
  if (state_ == State::proof && fill(sizeof(Key))) {
    Key proof;
    in_.copy(reinterpret_cast<char*>(proof.data()), proof.size());
    in_.clear();
    if (!verify(key_, statement(!dialled_), proof)) return close(EKEYREJECTED);
    state_ = State::open;
    if (!dialled_) give_proof();
    write();
  }
}

void Channel::send(std::string_view frame) {
  out_.reserve(out_.size() + sizeof(uint32_t) + frame.size());  // so that no length is left without its frame
  out_ += bytes_of(static_cast<uint32_t>(frame.size()));
  out_ += frame;
  write();
}

std::optional<std::string> Channel::receive() {
  uint32_t length = 0;
  if (!open() || !fill(sizeof length)) return {};
  std::memcpy(&length, in_.data(), sizeof length);
  if (length > longest_frame_) close(EMSGSIZE);
  if (!fill(sizeof length + length)) return {};
  return std::exchange(in_, {}).substr(sizeof length);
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
    const bool over = open || stale || channel.closed();
    if (open) admitted.push_back(std::move(channel));
    caller = over ? callers_.erase(caller) : std::next(caller);
  }
  keep_spare();
  return admitted;
}

}  // namespace tutti::core
