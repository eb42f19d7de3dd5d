// Drives the engine while a thread waits: it spins, then yields, then sleeps. Every method but the constructor and
// destructor needs the token, and may let go of it for a while.
#pragma once

#include <condition_variable>
#include <functional>
#include <thread>

#include "lib/engine/communicator.h"

namespace tutti::core {

class Waiting {
 public:
  explicit Waiting(Engine& engine) : engine_(engine) {}

  void wait(Run& run);
  void test(Run& run);
  // An interruption aborts `interruptible`.
  void until(const std::function<bool()>& done, Communicator* interruptible);

  void start_progress_thread();
  void stop_progress_thread();  // without the token
  // There may be calls running that nobody waits for.
  void call_progress_thread();

  void wake_sleepers() {
    if (sleepers_) [[unlikely]]
      ring();
  }

  // Completion callbacks run without the token.
  void defer(Run& run);
  void run_callbacks() {
    if (!deferred_.empty()) [[unlikely]]
      call_back();
  }
  bool calling_back() const { return calling_back_ != 0 || !deferred_.empty(); }

 private:
  struct Pace;
  struct Deferred {
    tutti_callback callback;
    void* context;
    tutti_status status;
    std::string error;
  };

  template <class Done>
  void drive(Done done, Run* focus, Communicator* interruptible);
  void look_around(Pace& pace);
  void watch(Run* focus, Time now, Duration elapsed);
  void sleep(Duration longest);
  void ring();
  void call_back();
  void serve();

  Engine& engine_;
  int drivers_ = 0;  // threads of the program that are waiting
  std::vector<Deferred> deferred_;
  int calling_back_ = 0;

  // The first sleeper polls the links and the bell; the others wait for it.
  int sleepers_ = 0;
  bool polling_ = false;
  Bell bell_;
  std::vector<pollfd> interests_;
  std::mutex mutex_;
  std::condition_variable rung_, called_;
  uint64_t rings_ = 0;                        // written with both the token and the mutex
  bool has_work_ = false, stopping_ = false;  // under the mutex
  bool progress_idle_ = false;
  std::thread progress_thread_;
};

}  // namespace tutti::core
