// The ways in which a caller can end a wait.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "lib/base/clock.h"
#include "lib/base/log.h"

namespace tutti::core {

struct Hooks {
  std::shared_ptr<std::atomic<bool>> cancelled;
  int (*idle)(void*) = nullptr;
  void* idle_context = nullptr;
  bool never_sleep = false;

  // Runs the idle callback. Gives the reason to stop waiting, or null.
  const char* interruption() const {
    if (cancelled && cancelled->load()) return "was cancelled";
    return idle && idle(idle_context) != 0 ? "was interrupted by its idle callback" : nullptr;
  }
  // The longest sleep between two looks.
  Duration nap() const { return idle ? 1ms : 50ms; }
};

// A wait inside tutti_init. Time for which the process was suspended does not count.
struct InitDeadline {
  Hooks hooks;
  Duration timeout, warn_after;
  Log log;
  Time start = awake_time();
  bool warned = false;

  Duration waited() const { return awake_time() - start; }
  // True once.
  bool warning_due() { return waited() > warn_after && !std::exchange(warned, true); }
  void warn(const std::string& whom) const { log.warn("init has waited ", duration_text(warn_after), " for ", whom); }

  bool spent() const {
    if (const char* reason = hooks.interruption()) fail(TUTTI_ERR_ABORTED, "this rank ", reason);
    return waited() > timeout;
  }
};

}  // namespace tutti::core
