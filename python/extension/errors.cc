#include "python/extension/errors.h"

#include <c10/util/Exception.h>
#include <pybind11/pybind11.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <utility>

namespace tutti::pytorch {
namespace {

// Taking the GIL can cost a whole switch interval, so short waits never do.
constexpr std::chrono::milliseconds kSignalPeriod{50};

thread_local std::chrono::steady_clock::time_point signals_due;
thread_local std::exception_ptr raised_by_handler;
thread_local bool handling = false;

bool handler_raised() {
  if (gettid() != getpid() || !Py_IsInitialized()) return false;
  const pybind11::gil_scoped_acquire gil;
  const bool outer = std::exchange(handling, true), raised = PyErr_CheckSignals() != 0;
  handling = outer;
  if (!raised) return false;
  raised_by_handler = std::make_exception_ptr(pybind11::error_already_set());
  return true;
}

std::atomic<unsigned> presses{0}, presses_checked{0};
std::atomic<void (*)(int)> python_handler{nullptr};

void count_press(int signal) {
  python_handler.load()(signal);
  ++presses;
}

}  // namespace

std::exception_ptr error_of(tutti_status status) {
  if (status == TUTTI_OK) return nullptr;
  const c10::SourceLocation here{__func__, __FILE__, __LINE__};
  if (status == TUTTI_ERR_ARGUMENT) return std::make_exception_ptr(c10::ValueError(here, tutti_last_error()));
  const char* note = status == TUTTI_ERR_TIMEOUT ? " (the timeout has passed)" : "";
  return std::make_exception_ptr(c10::DistBackendError(here, c10::str("tutti: ", tutti_last_error(), note)));
}

void check(tutti_status status) {
  signals_due = {};
  if (raised_by_handler) std::rethrow_exception(std::exchange(raised_by_handler, nullptr));
  if (status != TUTTI_OK) std::rethrow_exception(error_of(status));
}

int run_signal_handlers(void* /*context*/) {
  if (raised_by_handler) return 1;
  const auto now = std::chrono::steady_clock::now();
  if (now < signals_due) return 0;
  const bool first = std::exchange(signals_due, now + kSignalPeriod) == decltype(now){};
  return !first && handler_raised();
}

bool in_signal_handler() { return handling; }

// Only ever in front of one handler: a later one may itself lead back here.
void CtrlC::listen() {
  struct sigaction action {};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_flags & SA_SIGINFO || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
  if (!python_handler) python_handler = action.sa_handler;
  if (action.sa_handler != python_handler) return;
  action.sa_handler = count_press;
  sigaction(SIGINT, &action, nullptr);
}

CtrlC::CtrlC() : before_(presses) {
  listen();
  if (presses_checked.exchange(before_) != before_ && handler_raised()) check(TUTTI_OK);
}

bool CtrlC::pressed() const {
  if (presses == before_) return false;
  const pybind11::gil_scoped_acquire gil;
  const auto signal = pybind11::module_::import("signal");
  return signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"));
}

}  // namespace tutti::pytorch
