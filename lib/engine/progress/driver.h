// Drives every request while a thread waits: it spins, then yields, then sleeps. Every method but stop_thread() needs
// the lock, and may let go of it for a while.
#pragma once

#include <functional>
#include <thread>

#include "lib/base/init_deadline.h"
#include "lib/engine/progress/request.h"

namespace tutti::core {

// Deals with whatever goes wrong.
class Supervisor {
 public:
  virtual bool urgent() const = 0;   // handle_events() is due now
  virtual bool pending() const = 0;  // ... or from time to time
  virtual void handle_events() noexcept = 0;
  // For a request that is being waited for or tested.
  virtual void watch(Request& request) = 0;
  virtual void abort(MemberGroup& group, const char* how) noexcept = 0;

 protected:
  ~Supervisor() = default;
};

// What a thread that waits owes to other processes.
struct WaitPolicy {
  bool yields;        // at every turn
  bool sleeps_early;  // as soon as it has stopped spinning
};

class Driver {
 public:
  Driver(Lock& lock, Requests& requests, const Network& network, Supervisor& supervisor, Hooks hooks, WaitPolicy policy)
      : lock_(lock),
        requests_(requests),
        peers_(network.peers),
        inbox_(network.inbox),
        supervisor_(supervisor),
        hooks_(std::move(hooks)),
        policy_(policy) {}

  void wait(Request& request, Time limit = Time::max()) noexcept;
  void test(Request& request) noexcept;
  // An interruption aborts `interruptible`. Only `done` may throw.
  void until(const std::function<bool()>& done, MemberGroup* interruptible);
  bool has_waiters() const { return drivers_ + untils_ > 0; }
  // Looks at every link once, and gives the requests a turn. True if anything moved.
  bool poll() noexcept;
  // For a program that advances its calls and waits for none of them. A host library does so while its program
  // computes.
  void watch_unattended() {
    if (requests_.running) watch_unattended(Clock::now(), !hooks_.never_sleep);
  }
  void note_own_deadline() { own_deadlines_ = true; }  // of some request

  // Before a thread lets go of the lock: what it has set in motion goes on, and callbacks run.
  // `unattended` says that it may be leaving calls running that it has started or driven.
  [[gnu::always_inline]] void leave(bool unattended) {
    if (unattended || !requests_.ready.empty()) hand_over();
    requests_.run_callbacks();
  }

  // The same without the callbacks.
  void hand_over() noexcept;

  void start_thread();
  void stop_thread() noexcept;

 private:
  struct Pace;

  template <class Done>
  void drive(Done done, Request* focus, MemberGroup* interruptible, Time limit = Time::max());
  bool turn(Request* focus) noexcept;
  bool sweep(size_t most) noexcept;
  void slow_poll(Pace& pace);
  static void begin_waiting(Pace& pace);
  static void book_waiting(Pace& pace);
  void call_hooks(const Pace& pace);
  void watch(Pace& pace, Time now);
  void watch_unattended(Time now, bool collectives);
  void back_off(Pace& pace, Duration idle);
  void serve();

  Lock& lock_;
  Requests& requests_;
  Peers& peers_;
  Inbox& inbox_;
  Supervisor& supervisor_;
  const Hooks hooks_;
  const WaitPolicy policy_;
  int drivers_ = 0;  // threads of the program that are waiting
  int untils_ = 0;   // and those that wait for something else than a request

  std::thread thread_;
  std::thread::id thread_id_;
  bool thread_idle_ = false;
  bool own_deadlines_ = false;
  Time watched_all_{};
  std::mutex mutex_;
  std::condition_variable called_;
  bool has_work_ = false, stopping_ = false;  // under the mutex
};

}  // namespace tutti::core
