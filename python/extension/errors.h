// Tutti's failures and Python's signals, as the exceptions that PyTorch hands to Python. Nothing here needs the GIL.
#pragma once

#include <tutti/tutti.h>

#include <exception>

namespace tutti::pytorch {

// This thread's last failure: a ValueError for a refused call, else a DistBackendError. Null for TUTTI_OK.
std::exception_ptr error_of(tutti_status status);

// Ends a wait. Throws what a signal handler raised during it, or else the failure.
void check(tutti_status status);

// Tutti's idle callback. In a long wait on the main thread it runs Python's signal handlers, and is 1 if one raised.
int run_signal_handlers(void* context = nullptr);
// Whether this thread is in one of those handlers, and so in the middle of a wait.
bool in_signal_handler();

// PyTorch waits for a future where no handler can run, so another thread has to notice Ctrl-C and fail the future.
class CtrlC {
 public:
  // Puts a counter in front of Python's own handler of SIGINT, again if Python has since replaced it.
  static void listen();

  // Throws for a Ctrl-C that Python has yet to act on.
  CtrlC();
  // Since construction, and Python will answer it with KeyboardInterrupt.
  bool pressed() const;

 private:
  unsigned before_;
};

}  // namespace tutti::pytorch
