#include "lib/transport/shm/fd_channel.h"

#include "lib/net/exchange.h"

namespace tutti::core::shm {

void FdChannel::send(const Address& to, FdKind kind, int file) const {
  const Descriptor socket = dial(to);
  if (!socket && errno == ECONNREFUSED) fail(TUTTI_ERR_PEER, "cannot pass shared memory to a peer: it has gone");
  if (!socket) fail_system("pass shared memory to a peer");
  if (!same_user(socket)) fail_system("pass shared memory to a peer", EPERM);
  const Label label{rank_, kind};
  send_record(socket, FdMessage{label, seal(label)}, std::array{file});
}

// False while the caller may still send something.
bool FdChannel::open(const Descriptor& caller) try {
  FdMessage received{};
  std::vector<Descriptor> files;
  if (!receive_record(caller, received, &files)) return false;
  if (files.size() == 1 && received.seal == seal(received.label)) arrived_.emplace(received.label, std::move(files[0]));
  return true;
} catch (const Error& error) {
  if (error.status() != TUTTI_ERR_TRANSPORT) throw;
  return true;
}

Descriptor FdChannel::take(int from, FdKind kind) {
  constexpr size_t kMostSilent = 16;
  callers_.remove_if([this](const Descriptor& caller) { return open(caller); });
  while (!arrived_.contains({from, kind})) {
    Descriptor caller = accept_from(listener_);
    if (!caller) fail_system("receive shared memory from a peer");
    if (same_user(caller) && !open(caller)) callers_.push_back(std::move(caller));
    if (callers_.size() > kMostSilent) open(callers_.front()), callers_.pop_front();
  }
  return std::move(arrived_.extract({from, kind}).mapped());
}

}  // namespace tutti::core::shm
