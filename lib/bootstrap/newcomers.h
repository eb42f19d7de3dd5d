// How newcomers reach a running job: at a rendezvous whose centre is one of the job's ranks. It gives each a rank, and
// relays their part of a bootstrap. A newcomer that is not admitted in the end may come again.
#pragma once

#include "lib/bootstrap/place.h"
#include "lib/bootstrap/rendezvous_client.h"
#include "lib/bootstrap/rendezvous_server.h"

namespace tutti::core {

// How long one side waits for each step of the other. A job does not stand still long for a process that is not its
// own.
inline Duration time_to_join(const Settings& settings) { return std::min<Duration>(settings.keepalive, 20s); }

class JoinListener final : RendezvousServer {
 public:
  // A place with no hosts stands for every address of this one. `check` is called in every wait, and throws to end it.
  JoinListener(const JoinPlace& place, const Settings& settings, std::function<void()> check);

  // Takes callers until it has `most`, or until `end`. Gives how many it has.
  int take_callers(int most, Time end);
  // Stops listening, and gives `count` of them the ranks from `first` on. The others will call again.
  void assign(Assignment first, int count);
  // One round of the bootstrap: puts its newcomers' shares in their places, and later gives them everybody's.
  void collect_into(std::string& all, size_t share_bytes);
  using RendezvousServer::distribute;
  void turn_away(const Error& why);

 private:
  std::list<Channel> callers_;
};

class JoinClient {
 public:
  JoinClient(const Settings& settings, const Hooks& hooks);

  // Calls until the job gives it a rank.
  std::unique_ptr<Bootstrap> await_rank();
  // After a failure. Throws it if it is this process's own, and throws if time has run out.
  void prepare_to_try_again(const Error& error);

 private:
  RendezvousDialler dialler_;
  bool assigned_ = false;
  Duration pause_ = 10ms;
};

}  // namespace tutti::core
