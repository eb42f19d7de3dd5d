#include "lib/transport/shm/courier.h"

#include "lib/net/exchange.h"

namespace tutti::core::shm {

void Courier::send(const Address& to, Goods goods, int file) const {
  const Descriptor socket = dial(to);
  if (!socket) fail_system("pass shared memory to a peer");
  if (!same_user(socket)) fail_system("pass shared memory to a peer", EPERM);
  const Label label{rank_, goods};
  send_record(socket, Parcel{label, seal(label)}, std::array{file});
}

// False while the caller may still send something.
bool Courier::open(const Descriptor& caller) try {
  Parcel parcel{};
  std::vector<Descriptor> files;
  if (!receive_record(caller, parcel, &files)) return false;
  if (files.size() == 1 && parcel.seal == seal(parcel.label)) arrived_.emplace(parcel.label, std::move(files[0]));
  return true;
} catch (const Error& error) {
  if (error.status() != TUTTI_ERR_TRANSPORT) throw;
  return true;
}

Descriptor Courier::take(int from, Goods goods) {
  constexpr size_t kMostSilent = 16;
  callers_.remove_if([this](const Descriptor& caller) { return open(caller); });
  while (!arrived_.contains({from, goods})) {
    Descriptor caller = accept_from(listener_);
    if (!caller) fail_system("receive shared memory from a peer");
    if (same_user(caller) && !open(caller)) callers_.push_back(std::move(caller));
    if (callers_.size() > kMostSilent) open(callers_.front()), callers_.pop_front();
  }
  return std::move(arrived_.extract({from, goods}).mapped());
}

}  // namespace tutti::core::shm
