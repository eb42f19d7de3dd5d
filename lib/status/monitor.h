// A thread that answers tutti-status and other ranks' surveys, and prints the job's one warning of a stall. It needs
// neither the context's lock nor a call of the program's, and nothing that goes wrong in it can fail one.
#pragma once

#include "lib/status/diagnosis.h"
#include "lib/status/listener.h"
#include "lib/status/survey.h"

namespace tutti::core {

// This rank, as the monitor's thread sees it.
class Inspectable {
 public:
  // Is called a few times a second. Gives since when the rank has waited in a host library, if it does.
  virtual std::optional<Time> sample() = 0;
  virtual RankRecord inspect() = 0;
  virtual bool has_host() const = 0;  // from any thread

 protected:
  ~Inspectable() = default;
};

// Every method is thread-safe.
class Monitor {
 public:
  using NoteHandler = std::function<void(int peer, std::string_view bytes)>;

  Monitor(const Roster& roster, Mesh& mesh, Inspectable& rank, Duration stall_warning, Log log);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor() { stop(); }

  // Waits are timed finely enough for this deadline.
  void start(Duration deadline);
  void stop() noexcept;

  // A call has made no progress from then until its warning is due.
  void warn_of_stall(Time since);
  // For a call that has missed its deadline, and asks again and again: a diagnosis from after `missed`, once there is
  // one. Without a host library it has nothing to add, and is `healthy`.
  std::optional<Diagnosis> diagnose_stall(Time missed, Duration deadline);
  // For the notes of a host library.
  void on_note(NoteHandler handler);

 private:
  void run(Duration period);
  void take_notes();
  void sample();
  void serve_warning();
  void serve_deadline();
  RankRecord inspect();

  const Roster& roster_;
  Inspectable& rank_;
  const Duration stall_warning_;
  const Log log_;
  std::optional<EventFd> wakeup_;
  std::thread thread_;
  std::atomic<bool> stopping_{false};

  // The thread's own.
  Surveys surveys_;
  std::optional<StatusListener> listener_;
  Time host_wait_warned_{};  // its start
  Time warned_at_{};
  uint64_t warned_of_ = 0;

  std::mutex mutex_;  // guards the rest
  std::vector<std::pair<int, message::Note>> notes_;
  NoteHandler note_handler_;
  std::optional<Time> stalled_since_;
  std::optional<Duration> missed_deadline_;
  std::pair<Time, Diagnosis> diagnosis_;
};

}  // namespace tutti::core
