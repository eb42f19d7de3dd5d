// A call that may have to wait: its state, its outcome, and who waits for it. What it does is up to its subclass.
#pragma once

#include <list>

#include "lib/base/escape.h"
#include "lib/base/last_error.h"
#include "lib/engine/execute/execution.h"
#include "lib/engine/progress/sleepers.h"

namespace tutti::core {

// What all the requests of a context share.
class Requests {
 public:
  struct Callback {
    tutti_callback function;
    void* context;
    tutti_status status = TUTTI_OK;
    std::string error{};
    ErrorDetails details{};
  };

  Requests(Lock& lock, Groups& groups) : sleepers(lock), groups(groups), lock_(lock) {}

  // Gives some of the tasks that have been woken a turn. True if any moved.
  bool run_ready() { return !ready.empty() && take_turns(); }

  // Completion callbacks run without the lock.
  void run_callbacks() {
    if (!due.empty()) [[unlikely]]
      call_back();
  }
  bool calling_back() const { return calling_back_ != 0 || !due.empty(); }

  List<Task> ready;
  std::list<Callback> due;
  size_t running = 0;
  size_t dormant = 0;        // of those: receives that no message has come for
  bool polling = false;      // a call has waited for a GPU, which wakes nobody, since the driver last backed off
  bool supervising = false;  // the lock must be kept, and no function of the program's run
  Sleepers sleepers;
  Groups& groups;

 private:
  friend class Request;

  bool take_turns();
  void call_back();

  Lock& lock_;
  int calling_back_ = 0;
};

// How a call is known to the rank at its other end.
struct CallName {
  enum class Role : uint8_t { collective, send, receive };
  Role role;
  uint32_t number;  // a collective's sequence, or a message's tag
  int peer;         // of a message, in the job
  Signature signature;
};

class Request;

// Whom a request that makes no progress is waiting for.
struct Stall {
  Stall(uint64_t moves, Time began, Time now) : moves(moves), began(began), since(now), watched(now) {}

  Time last_progress() const { return std::max(since, moved); }

  uint64_t moves, question = 0, activity = 0;                     // the last is of the awaited peer's link
  Time began, since, watched, first_asked{}, asked{}, sampled{};  // the call; the stall
  Time moved{};                                                   // what it waits for
  int asked_whom = -1, culprit = -1;
  bool answered = false, warned = false, circular = false;
  std::string what;
  Node<Request> among_stalled;
};

// Everything here needs the lock.
class Request : public Task {
 public:
  // While it runs, it is in `calls`, one of the group's lists.
  Request(Requests& all, MemberGroup& group, List<Task>& calls)
      : Task(all.ready), group(group), all_(all), calls_(calls) {}

  // Goes as far as it can. On a group that has failed, it ends there and then.
  // `resuming` is for a call that has been begun without a request, and has had to wait.
  void start(bool resuming = false) noexcept;
  bool advance() noexcept final;
  bool run_unlocked(const std::function<void()>& work) final;
  bool ended() const { return state_ == State::ended; }
  bool dormant() const { return dormant_; }
  tutti_status status() const { return status_; }
  const std::string& error() const { return error_; }  // if the status is one
  ErrorDetails error_details() const;
  Duration deadline() const { return timeout.value_or(group.timeout); }
  // Once, when it ends.
  void on_completion(tutti_callback function, void* context);
  bool has_callback() const { return !callback_.empty(); }

  // After its group has failed: stop() until that is true, wait until no peer of its session can touch the buffers,
  // and end_failed().
  bool stop() noexcept;
  void end_failed() noexcept;
  // Ends a dormant one, on this rank alone.
  void cancel(const char* why) noexcept;

  std::string title() const { return group.name.empty() ? what() : what() + " on " + printable(group.name); }
  virtual std::string what() const = 0;  // "allreduce #57"
  virtual CallName name() const = 0;
  virtual Session* session() = 0;  // or null
  virtual Peer* awaited() = 0;     // or null
  // Changes whenever it makes progress.
  uint64_t moves() { return session() ? session()->call().moves : 0; }
  // Whether what it waits for may come on any link. Otherwise advance() reads those that matter.
  bool seeks_everywhere() { return dormant_ && !awaited(); }

  // Of a group's list of calls.
  static Request& of(Task& task) { return static_cast<Request&>(task); }

  MemberGroup& group;
  int waiters = 0;
  std::optional<Duration> timeout;   // in place of the group's
  std::optional<void*> gpu_stream;   // in place of the communicator's
  std::optional<Stall> stall;        // once it has been watched
  const Gpu* awaited_gpu = nullptr;  // in its last turn

 protected:
  virtual void begin() noexcept = 0;
  // True if it moved. It may call finish(), and an exception fails the group.
  virtual bool step() = 0;
  virtual void halt() noexcept = 0;
  // When it ends, well or not.
  virtual void clean_up(bool failed) noexcept = 0;

  // One turn of an execution, with whose end the request finishes.
  bool run(Execution& execution);
  // For a turn that could not go on, as the GPU is busy. Gives false.
  bool await(const Gpu& gpu);
  void finish() noexcept { end(TUTTI_OK); }
  void set_dormant(bool dormant) { all_.dormant += static_cast<size_t>(dormant) - std::exchange(dormant_, dormant); }

 private:
  enum class State : uint8_t { ended, running, unlocked, stopped };

  void end(tutti_status status) noexcept;
  bool follows_mismatch() const;

  Requests& all_;
  List<Task>& calls_;
  State state_ = State::ended;
  bool dormant_ = false;
  tutti_status status_ = TUTTI_OK;
  Node<Task> in_group_;
  std::string error_;
  std::list<Requests::Callback> callback_;  // at most one, which ending moves without allocating
};

template <class Visit>
void each_request(const MemberGroup& group, Visit visit) {
  for (const List<Task>* calls : {&group.collectives, &group.messages})
    for (Task& task : *calls) visit(Request::of(task));
}

}  // namespace tutti::core
