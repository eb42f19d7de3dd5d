// The control plane: a thread that runs the rules of Membership and Agreement on real connections, to the ranks 1, 2,
// 4, ... ahead and behind, and to any other that this one has had to talk to. No rank is special, so it outlives any.
#pragma once

#include <deque>
#include <mutex>
#include <thread>

#include "lib/base/init_deadline.h"
#include "lib/control/agreement.h"
#include "lib/control/connections.h"

namespace tutti::core {

// Every method is thread-safe.
class Mesh final : private Environment {
 public:
  Mesh(const Roster& roster, Listeners listeners, Log log);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh() { leave(); }

  // Starts the thread, and waits for this rank's neighbours. The thread calls `service` when there are events, every
  // millisecond for as long as that returns true, and else a few times a second.
  void join(InitDeadline deadline, std::function<bool()> service);
  // Stops the thread, says goodbye, and closes every socket.
  void leave() noexcept;
  // Has the thread call `service` within a millisecond.
  void request_service();

  // Before join(). Notes go to `receive` and are no events. It runs under this object's mutex, and so must not call it.
  void divert_notes(std::function<void(int peer, message::Note note)> receive) { receive_note_ = std::move(receive); }

  bool has_events() const { return has_events_.load(std::memory_order_relaxed); }
  // Throws, once, if the thread has met an exception, and so may have lost news.
  std::deque<ControlEvent> take_events();

  // In order, dialling if need be. Dropped if the peer is gone.
  void send(int peer, const message::Any& message) { membership()->send(peer, message); }
  // Both ends get a LinkSocket.
  void request_link(int peer, bool over_tcp);
  // At the higher rank: lets the pair request another. If that cannot be dialled, only this end hears of it.
  void forget_link(int peer) { connections()->forget_link(peer); }

  // Holds the rules still for the rest of an expression. What follows from a call comes as events.
  template <class Rules>
  class Locked {
   public:
    Locked(Mesh& mesh, Rules& rules) : mesh_(mesh), rules_(rules), lock_(mesh.mutex_) {}
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;
    ~Locked() {
      if (std::is_same_v<Rules, Agreement> || mesh_.connections_.has_new_interests()) mesh_.wakeup_.ring();
    }
    Rules* operator->() const { return &rules_; }

   private:
    Mesh& mesh_;
    Rules& rules_;
    const std::lock_guard<std::recursive_mutex> lock_;
  };
  Locked<Membership> membership() { return {*this, membership_}; }
  Locked<Agreement> agreement() { return {*this, agreement_}; }

 private:
  Time now() const override { return awake_time(); }
  void transmit(int peer, const message::Any& message) override { connections_.send(peer, message); }
  void offer(int peer, const message::Gossip& gossip) override { connections_.offer(peer, gossip); }
  void probe(int peer) override { connections_.probe(peer); }
  std::vector<int> connected() const override { return connections_.connected(); }
  void report(int peer, message::Any news) override { post({peer, std::move(news)}); }
  void warn(const std::string& text) override { log_.warn(text); }

  Locked<Connections> connections() { return {*this, connections_}; }
  void run();
  Duration turn(std::vector<pollfd>& interests);
  void deliver(ControlEvent event);
  void post(ControlEvent event);
  std::optional<Error> obstacle(InitDeadline& deadline, int missing);

  const Roster& roster_;
  const Log log_;
  EventFd wakeup_;
  std::function<bool()> service_;
  std::function<void(int, message::Note)> receive_note_;
  std::thread thread_;
  std::atomic<bool> has_events_{false}, stopping_{false}, ticking_{false};

  std::recursive_mutex mutex_;  // guards the rest
  Membership membership_;
  Agreement agreement_;
  Connections connections_;
  std::deque<ControlEvent> events_;
  std::exception_ptr loss_;
  Duration suspended_;  // so far
};

}  // namespace tutti::core
