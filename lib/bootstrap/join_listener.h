// How newcomers reach a running job. Its rank 0 opens a door, gives each a rank, and relays their part of a bootstrap.
// A newcomer belongs to the job only once it hears that it is admitted. Until then it may give up, and come again.
#pragma once

#include <functional>

#include "lib/bootstrap/bootstrap.h"
#include "lib/net/channel.h"

namespace tutti::core {

class JoinListener {
 public:
  // `check` is called in every wait, and throws to end it.
  JoinListener(const std::string& place, const Settings& settings, std::function<void()> check);

  // Takes callers until it has `most`, or until `end`. Gives how many it has.
  int take_callers(int most, Time end);
  // Stops listening, and numbers the newcomers from `first` on.
  void seat(int first);
  // One round of the bootstrap: the newcomers' shares in their order, and then everybody's for them.
  std::string collect(size_t share_bytes);
  void distribute(std::string_view all);
  // The last word, either way.
  void admit();
  void turn_away(const Error& why);

 private:
  void rest();
  // A job does not wait long for a process that is not yet its own.
  void await(Channel& newcomer, int rank, const std::function<bool()>& done);

  const Duration deadline_;
  const std::function<void()> check_;
  std::optional<Acceptor> acceptor_;
  std::list<Channel> newcomers_;
  int first_ = 0;
};

class JoinClient {
 public:
  JoinClient(const Settings& settings, const Hooks& hooks);

  // Dials until a door gives it a rank. The bootstrap must not outlive this.
  std::unique_ptr<Bootstrap> take_seat();
  void await_admission();
  // True, while there is time, after a failure that was not this process's own. Hangs up.
  bool may_try_again(const Error& error);

 private:
  class Seat;

  void dial_door();
  int call(const Address& address);
  std::string hear();
  void rest();
  bool spent();

  const Settings& settings_;
  const Key key_;
  InitDeadline deadline_;
  std::optional<Channel> channel_;
};

}  // namespace tutti::core
