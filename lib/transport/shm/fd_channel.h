// Passes descriptors between the ranks of one host. The sender connects, leaves one in the receiver's queue, and hangs
// up, so neither waits for the other and no socket is kept for a pair. Only a process of the same user is given one,
// and one is taken only with a seal that needs the job's key.
#pragma once

#include <list>
#include <map>

#include "lib/base/error.h"
#include "lib/net/crypto.h"
#include "lib/net/socket.h"

namespace tutti::core::shm {

class FdChannel {
 public:
  enum class FdKind : int32_t { segment, arena };

  // `listener` is at `address`.
  FdChannel(Descriptor listener, const Address& address, const Key& key, int rank)
      : listener_(std::move(listener)), address_(address), key_(key), rank_(rank) {}

  const Address& address() const { return address_; }

  // Both throw. What has been sent can be taken at once, and only once.
  void send(const Address& to, FdKind kind, int file) const;
  Descriptor take(int from, FdKind kind);

 private:
  struct Label {
    int32_t from;
    FdKind kind;
    auto operator<=>(const Label&) const = default;
  };
  struct FdMessage {
    Label label;
    Key seal;
  };

  Key seal(Label label) const { return prove(key_, text("descriptor ", bytes_of(label))); }
  bool open(const Descriptor& caller);

  Descriptor listener_;
  Address address_;
  Key key_;
  int rank_;
  std::list<Descriptor> callers_;  // that have yet to send
  std::map<Label, Descriptor> arrived_;
};

}  // namespace tutti::core::shm
