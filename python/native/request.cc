#include <array>
#include <utility>

#include "python/native/communicator.h"

namespace tutti::python {

Request::~Request() {
  if (!ended && !transfer.empty() && transfer.front().request)
    Instance<Communicator>::of(communicator.get()).keep_until_ended(transfer);
}

namespace {

// `wait` is tutti_test or the like.
template <class Wait>
Object has_ended(PyObject* self, Wait wait) {
  Request& request = Instance<Request>::of(self);
  Transfer& transfer = request.transfer.front();
  const Communicator::Use use(Instance<Communicator>::of(request.communicator.get()), false);
  int done = 0;
  without_gil([&] { return wait(transfer.request, &done); });
  if (done && !std::exchange(request.ended, true)) transfer.buffers.data.give_back(), transfer.buffers.out.give_back();
  return boolean(done);
}

Object wait_for(PyObject* self, PyObject* arguments, PyObject* keywords) {
  PyObject* seconds = Py_None;
  parse(arguments, keywords, "|O:wait", {"timeout", nullptr}, &seconds);
  const int64_t limit = milliseconds_of(seconds, TUTTI_NO_TIMEOUT);
  return has_ended(self, [&](tutti_request* request, int* done) {
    return limit ? tutti_wait_for(request, limit, done) : tutti_test(request, done);
  });
}

Object test(PyObject* self, PyObject* arguments, PyObject* keywords) {
  parse(arguments, keywords, ":test", {nullptr});
  return has_ended(self, tutti_test);
}

}  // namespace

void define_request(PyObject* module) {
  static std::array methods{
      method<wait_for>("wait", "wait($self, timeout=None)\n--\n\nWaits, and says whether the call has ended."),
      method<test>("test", "test($self)\n--\n\nSays whether the call has ended, and does not wait."), PyMethodDef{}};
  std::array slots{PyType_Slot{Py_tp_dealloc, reinterpret_cast<void*>(Instance<Request>::deallocate)},
                   PyType_Slot{Py_tp_methods, methods.data()}, PyType_Slot{}};
  Instance<Request>::define(module, "tutti.Request", slots.data());
}

}  // namespace tutti::python
