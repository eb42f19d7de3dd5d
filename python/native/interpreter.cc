#include "python/native/interpreter.h"

#include <chrono>
#include <cmath>
#include <string>
#include <utility>

namespace tutti::python {
namespace {

// Taking the GIL can cost a whole switch interval, so short waits never do.
constexpr int64_t kSignalPeriodNs = 50'000'000;

thread_local Waiting* innermost = nullptr;

}  // namespace

int64_t milliseconds_of(PyObject* seconds, int64_t otherwise) {
  if (seconds == Py_None) return otherwise;
  const double value = PyFloat_AsDouble(seconds);
  if (PyErr_Occurred()) throw Raised{};
  if (std::isnan(value) || value < 0) raise(PyExc_ValueError, "a time is %R seconds; it must be 0 or more", seconds);
  return value > 1e12 ? TUTTI_NO_TIMEOUT : static_cast<int64_t>(std::ceil(value * 1000));
}

int64_t timeout_of(PyObject* seconds) {
  const int64_t milliseconds = milliseconds_of(seconds, 0);
  if (!milliseconds && seconds != Py_None) raise(PyExc_ValueError, "the timeout is 0; for none, give math.inf");
  return milliseconds;
}

Waiting::Waiting() noexcept : outer_(std::exchange(innermost, this)), thread_(PyEval_SaveThread()) {}

// At exit, Python may end a daemon thread here by unwinding it, and what the unwinding would destroy needs the GIL.
Waiting::~Waiting() {
  innermost = outer_;
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    for (;;) pause();
  }
}

// Only the main thread has handlers, and one that is in Tutti through Communicator.handle has nobody to raise to.
int Waiting::run_signal_handlers(void* /*context*/) {
  Waiting* const waiting = innermost;
  if (!waiting || waiting->raised_) return waiting != nullptr;
  const int64_t now = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  if (now < waiting->due_ns_ || !std::exchange(waiting->due_ns_, now + kSignalPeriodNs)) return 0;
  if (gettid() != getpid()) return 0;
  innermost = nullptr;
  PyEval_RestoreThread(waiting->thread_);
  waiting->raised_ = PyErr_CheckSignals() != 0;
  PyEval_SaveThread();
  innermost = waiting;
  return waiting->raised_;
}

void raise_last_error(tutti_status status) {
  if (PyErr_Occurred()) throw Raised{};
  const std::string message = tutti_last_error();
  const int culprit = tutti_last_culprit();
  const Object errors = own(PyImport_ImportModule("tutti._errors"));
  const Object error = own(PyObject_CallMethod(errors.get(), "from_status", "iyi", status, message.c_str(), culprit));
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error.get());
  throw Raised{};
}

}  // namespace tutti::python
