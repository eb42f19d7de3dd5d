// The control plane: a thread, and authenticated connections to the ranks 1, 2, 4, ... ahead and behind, and to any
// other that this one has had to talk to. No rank is special, so it outlives any of them.
//
// A connection that ends without a goodbye means a death, unless it was reset and can be made again. Deaths and
// revocations are flooded, and a rank passes a notice on before it acts on it. So the first cause reaches everyone
// ahead of the exits that it brings about. The flood keeps to the overlay, and the end of any other connection is
// judged only once it has had time to arrive.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "lib/base/init_deadline.h"
#include "lib/control/messages.h"
#include "lib/control/overlay.h"
#include "lib/control/retransmit_log.h"
#include "lib/control/roster.h"
#include "lib/net/channel.h"

namespace tutti::core {

// Every method is thread-safe.
class Mesh {
 public:
  struct LinkSocket {
    KeyedSocket socket;
    bool dialled;
    std::string trouble{};  // why there is none
  };
  struct Departure {};  // in order, or found gone later
  struct Event {
    int peer;
    std::variant<message::Any, LinkSocket, Departure, Error> what;  // an Error is this rank's own
  };

  static constexpr Duration kTick = 2s;

  Mesh(const Roster& roster, Listeners listeners);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh() { leave(); }

  // Starts the thread, and waits for this rank's neighbours. The thread calls `service` when there are events, every
  // millisecond for as long as that returns true, and else every kTick.
  void join(InitDeadline deadline, std::function<bool()> service);
  // Stops the thread, says goodbye, and closes every socket.
  void leave() noexcept;
  // Has the thread call `service` within a millisecond.
  void request_service();

  bool has_events() const { return has_events_.load(std::memory_order_relaxed); }
  // Throws, once, if the thread has met an exception, and so may have lost news.
  std::deque<Event> take_events();

  // In order, dialling if need be. Dropped if the peer is gone.
  void send(int peer, message::Any message);
  // Both come back as events, unless they have been said before.
  void flood(const message::Death& death);
  void flood(const message::Revoke& revoke);
  // Both ends get a LinkSocket.
  void request_link(int peer, bool over_tcp);
  // At the higher rank: lets the pair request another. If that cannot be dialled, only this end hears of it.
  void forget_link(int peer);

 private:
  struct Connection {
    Channel channel;
    bool said_goodbye = false, unacknowledged = false;
    std::optional<Time> judged_at{};  // once it has closed
  };
  struct Dial {  // a connection that this rank is making
    int peer;
    Purpose purpose;
    bool over_tcp;
    Time began = Clock::now(), due{};
    int failures = 0;
    std::optional<Channel> channel{};
    std::optional<Time> doubt_until{};  // it follows a reset, and decides whether the peer lives
  };
  struct Neighbour {
    std::list<Connection> connections;  // this rank speaks on the first
    RetransmitLog retransmit_log;
    bool calling = false, link_dialled = false, relinking = false, gone = false;
    size_t deaths_told = 0;
    bool reached = false, heard_from = false;  // by a connection that this rank made; that the other made
  };

  void run();
  void say_goodbye() noexcept;
  Duration turn(std::vector<pollfd>& interests);
  void start_call(int peer, Purpose purpose, bool over_tcp);
  Address address_of(const Dial& call) const;
  bool advance(Dial& call, Time now);
  bool redial(Dial& call, int error, Time now);
  void adopt(Channel channel, int peer);
  void read(int peer, Neighbour& neighbour);
  void hear(int peer, message::Any message);
  bool ended(int peer, Connection& connection) const;
  void tell_deaths(int peer);
  void spread(const message::Any& notice);
  void note_death(const message::Death& death);
  void note_revoke(const message::Revoke& revoke);
  void tell(int peer, std::string_view message);
  void speak(int peer, std::string_view frame);
  void dial_link(int peer, bool over_tcp);
  void post(Event event);
  std::optional<int> missing_neighbour();
  std::optional<Error> obstacle(InitDeadline& deadline, int missing);

  const Roster& roster_;
  const Overlay overlay_;
  const size_t longest_frame_;
  EventFd wakeup_;
  std::function<bool()> service_;
  std::thread thread_;
  std::atomic<bool> has_events_{false}, stopping_{false}, ticking_{false};

  std::mutex mutex_;  // guards the rest
  std::list<Acceptor> acceptors_;
  Time paused_until_{};
  std::list<Dial> calls_;
  std::map<int, Neighbour> neighbours_;
  std::vector<message::Death> deaths_;
  std::set<uint64_t> revoked_;
  std::deque<Event> events_;
  std::exception_ptr loss_;
  bool joined_ = false;
};

}  // namespace tutti::core
