#include "lib/status/listener.h"

#include <sys/socket.h>
#include <unistd.h>

#include "lib/status/endpoint.h"

namespace tutti::core {
namespace {

constexpr Duration kPause = 20ms;  // after taking calls, so that they cannot keep this thread busy
constexpr Duration kTimeToRead = 5s;
constexpr size_t kMostAtOnce = 8;

}  // namespace

StatusListener::StatusListener(const Roster& roster) {
  const StatusEndpoint endpoint{short_digest(text("status", bytes_of(roster.key))), roster.rank, roster.size(),
                                short_digest(bytes_of(random_key()))};
  socket_ = listen_at(Address(endpoint.name()));
}

void StatusListener::admit(Time now) {
  for (size_t calls = 0; calls < 8 * kMostAtOnce && callers_.size() < kMostAtOnce; ++calls) {
    Descriptor socket = accept_from(socket_);
    if (!socket && errno == EAGAIN) return;
    paused_until_ = now + kPause;
    if (!socket) return;
    if (const uid_t user = user_at(socket); user == 0 || user == geteuid())
      callers_.push_back({std::move(socket), now});
  }
}

bool StatusListener::finished(Caller& caller, Time now) {
  if (now - caller.came > kTimeToRead) return true;
  if (!caller.unsent) return false;
  const ssize_t sent = send(caller.socket.get(), caller.unsent->data(), caller.unsent->size(), MSG_NOSIGNAL);
  return sent < 0 ? errno != EAGAIN : caller.unsent->erase(0, sent).empty();
}

bool StatusListener::advance() {
  const Time now = awake_time();
  callers_.remove_if([&](Caller& caller) { return finished(caller, now); });
  if (socket_ && now >= paused_until_) admit(now);
  return std::ranges::any_of(callers_, [](const Caller& caller) { return !caller.unsent; });
}

void StatusListener::answer(const std::string& status) {
  for (Caller& caller : callers_)
    if (!caller.unsent) caller.unsent = status;
}

Duration StatusListener::add_interests(std::vector<pollfd>& interests) const {
  for (const Caller& caller : callers_)
    if (caller.unsent) interests.push_back({caller.socket.get(), POLLOUT});
  if (awake_time() < paused_until_ || callers_.size() == kMostAtOnce) return kPause;
  interests.push_back({socket_.get(), POLLIN});
  return kForever;
}

}  // namespace tutti::core
