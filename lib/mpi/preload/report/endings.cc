#include "lib/mpi/preload/report/endings.h"

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "lib/mpi/preload/report/interim.h"

namespace tutti::preload {
namespace {

constexpr std::array kEndingSignals{SIGTERM, SIGXCPU};
std::array<struct sigaction, kEndingSignals.size()> earlier_actions;

struct sigaction& earlier_action(int signal) {
  return earlier_actions[signal == kEndingSignals[1]];
}

void on_ending_signal(int signal, siginfo_t* details, void* context);

// False if the program has replaced it.
bool give_back(int signal) {
  struct sigaction now {};
  sigaction(signal, nullptr, &now);
  return now.sa_sigaction == on_ending_signal && sigaction(signal, &earlier_action(signal), nullptr) == 0;
}

// A later handler of the program's may call this as the one that it has replaced. It would not have called the default.
void on_ending_signal(int signal, siginfo_t* details, void* context) {
  const int error = errno;
  report_ending(signal == SIGTERM ? Ending::termination : Ending::cpu_limit);
  errno = error;
  const struct sigaction& earlier = earlier_action(signal);
  if (earlier.sa_handler != SIG_DFL)
    earlier.sa_flags& SA_SIGINFO ? earlier.sa_sigaction(signal, details, context) : earlier.sa_handler(signal);
  else if (give_back(signal))
    raise(signal);
}

}  // namespace

void catch_endings() {
  for (const int signal : kEndingSignals) {
    sigaction(signal, nullptr, &earlier_action(signal));
    struct sigaction own = earlier_action(signal);
    if (own.sa_handler == SIG_IGN) continue;
    own.sa_flags = (own.sa_handler == SIG_DFL ? 0 : own.sa_flags) | SA_SIGINFO;
    own.sa_sigaction = on_ending_signal;
    sigaction(signal, &own, nullptr);
  }
  std::atexit([] { report_ending(Ending::exit); });
}

void release_endings() {
  for (const int signal : kEndingSignals) give_back(signal);
}

}  // namespace tutti::preload
