// A rank's end of its StatusEndpoint. No caller can make it wait. For one thread.
#pragma once

#include <list>

#include "lib/control/roster.h"

namespace tutti::core {

class StatusListener {
 public:
  // Where it cannot listen, the other ranks answer for this one.
  explicit StatusListener(const Roster& roster);

  // Admits callers, and writes what their sockets take. True if one is waiting for a status.
  bool advance();
  void answer(const std::string& status);
  // Gives how long to wait for them at most.
  Duration add_interests(std::vector<pollfd>& interests) const;

 private:
  struct Caller {
    Descriptor socket;
    Time came;
    std::optional<std::string> unsent{};
  };

  void admit(Time now);
  static bool finished(Caller& caller, Time now);

  Descriptor socket_;
  Time paused_until_{};
  std::list<Caller> callers_;
};

}  // namespace tutti::core
