// What one tutti_init makes, and its communicators share. It only wires the parts together, and passes on the control
// plane's news. One thread at a time works here, the one that holds the lock.
#pragma once

#include "lib/engine/connect/manager.h"
#include "lib/engine/fault/shrink.h"
#include "lib/engine/fault/stall_detector.h"
#include "lib/engine/runtime/cache.h"
#include "lib/engine/runtime/inspector.h"
#include "lib/engine/runtime/routes.h"

namespace tutti::core {

class Context final : public Supervisor {
 public:
  Context(Settings settings, Job job, Hooks hooks, std::unique_ptr<Trace> trace);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() = default;

  // Meets this rank's neighbours, and starts the threads.
  void join(Duration timeout);
  // Without the lock, after the last communicator: gives up every thread, link and socket. Requests may outlive this.
  // It first waits for peers to get what they are owed, for as long as that moves within `timeout`. With none, the
  // communicator has failed, and then so little is at stake that it waits briefly and gives no failure.
  Failure close(std::optional<Duration> timeout) noexcept;

  bool urgent() const override { return mesh.has_events() || groups.any_failing(); }
  bool pending() const override { return urgent() || failures.pending() || connections.pending() || tick_due_; }
  void handle_events() noexcept override;
  void handle_urgent_events() noexcept {
    if (urgent()) [[unlikely]]
      handle_events();
  }
  void watch(Request& request) override { stalls.watch(request); }
  void abort(MemberGroup& group, const char* how) noexcept override;

  Lock lock;
  const Settings settings;
  Job job;
  const Hooks hooks;
  const Log log;
  uint64_t flags = 0;    // of tutti_options
  bool leaving = false;  // it takes no new link
  std::unique_ptr<Trace> trace;
  Counters counters;
  Recycler memory;
  Mesh mesh;

  Groups groups;
  JobRoutes routes;
  Peers peers;
  Inbox inbox;
  const Network network{peers, inbox, counters};
  ScheduleCache schedules;
  Requests requests;
  Driver driver;
  ConnectionManager connections;
  Failures failures;
  Inspector inspector{*this};
  Monitor monitor{job.roster, mesh, inspector, settings.stall_warning, log};
  StallDetector stalls;
  Shrink shrink;

 private:
  static constexpr Duration kTick = 2s;

  void announce(const MemberGroup& group);
  void take_news();
  void handle(ControlEvent& event);
  bool service();

  void tick();
  Failure deliver_what_is_owed(std::optional<Duration> timeout);

  bool closed_ = false;
  Time ticked_ = Clock::now();  // the control thread's
  Time links_sampled_{};
  std::atomic<bool> tick_due_{false}, wants_service_{false};
};

}  // namespace tutti::core
