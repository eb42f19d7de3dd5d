// The centre of a rendezvous.
#pragma once

#include <functional>
#include <map>

#include "lib/bootstrap/rendezvous.h"

namespace tutti::core {

class RendezvousServer {
 public:
  // Listens. `check`, if there is one, is called every millisecond of a wait, and throws to end it.
  RendezvousServer(RendezvousConfig config, std::function<void()> check);
  virtual ~RendezvousServer() = default;

  // One round: the shares of the ranks that it serves, in their order, and then everybody's for them.
  std::string collect(size_t share_bytes);
  void distribute(std::string_view all);
  void announce(tutti_status status, std::string_view why);

 protected:
  // Before each look at the clients.
  virtual void admit_callers() {}
  std::list<Channel> admit();
  void rest();

  RendezvousConfig config_;
  std::optional<Acceptor> acceptor_;
  std::map<int, Channel> clients_;
  int first_ = 1, end_;       // the ranks that it serves
  bool interrupted_ = false;  // by this rank's own hooks

 private:
  Descriptor listen();
  bool spent();
  void nap(std::span<pollfd> interests);
  bool take_shares(std::map<int, std::string>& shares);

  const std::function<void()> check_;
  Descriptor claim_;
};

// Rank 0's bootstrap at a job's start.
std::unique_ptr<Bootstrap> make_rendezvous_root(RendezvousConfig config);

}  // namespace tutti::core
