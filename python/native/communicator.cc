#include "python/native/communicator.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tutti::python {

Communicator::~Communicator() {
  std::erase(all(), this);
  destroy();
}

std::vector<Communicator*>& Communicator::all() {
  static auto* const communicators = new std::vector<Communicator*>;  // they may outlive static objects
  return *communicators;
}

tutti_comm* Communicator::handle() const {
  if (closed_) raise(PyExc_ValueError, "the communicator is closed");
  return handle_;
}

tutti_status Communicator::destroy() {
  tutti_comm* const doomed = std::exchange(handle_, nullptr);
  if (!doomed) return TUTTI_OK;
  std::list<Transfer> orphans;  // ended by the time that they are freed
  orphans.swap(orphans_);
  const Waiting waiting;
  return tutti_destroy(doomed);
}

tutti_status Communicator::close() {
  if (std::exchange(closed_, true)) return TUTTI_OK;
  std::erase(all(), this);
  return users_ ? tutti_abort(handle_) : destroy();
}

// Nobody is left to tell of an error, and the library prints what matters.
void Communicator::close_all() {
  while (!all().empty() && !PyErr_Occurred()) all().back()->close();
}

void Communicator::keep_until_ended(std::list<Transfer>& orphan) {
  const auto note = [](tutti_status /*status*/, void* transfer) { static_cast<Transfer*>(transfer)->ended = true; };
  if (handle_ && tutti_on_completion(orphan.front().request, note, &orphan.front()) == TUTTI_OK)
    orphans_.splice(orphans_.end(), orphan);
}

// Giving an array back can run Python, so the list is left in order first.
void Communicator::free_ended_orphans() {
  std::list<Transfer> ended;
  for (auto next = orphans_.begin(); next != orphans_.end();)
    if (const auto orphan = next++; orphan->ended) ended.splice(ended.end(), orphans_, orphan);
}

Communicator::Use::Use(Communicator& communicator, bool starts_call)
    : communicator_(communicator), starts_call_(starts_call) {
  if (starts_call && std::exchange(communicator.starting_, true))
    raise(PyExc_RuntimeError, "the communicator is in another call; give each thread its own, from dup()");
  ++communicator.users_;
}

Communicator::Use::~Use() {
  if (starts_call_) communicator_.starting_ = false;
  if (--communicator_.users_ != 0 || !communicator_.closed_) return;
  const SavedException saved;
  communicator_.destroy();
}

namespace {

Communicator& communicator_of(PyObject* self) { return Instance<Communicator>::of(self); }

template <class Make, class... Arguments>
Object derive(PyObject* self, Make make, Arguments... arguments) {
  tutti_comm* const parent = communicator_of(self).handle();
  const Communicator::Use use(communicator_of(self), true);
  return Communicator::made_by([&](tutti_comm** made) { return make(parent, arguments..., made); });
}

Object split(PyObject* self, PyObject* arguments, PyObject* keywords) {
  PyObject* given = nullptr;
  int color = TUTTI_NO_COLOR, key = 0;
  parse(arguments, keywords, "O|i:split", {"color", "key", nullptr}, &given, &key);
  if (given != Py_None && !PyArg_Parse(given, "i", &color)) throw Raised{};
  if (given != Py_None && color < 0) raise(PyExc_ValueError, "the color is %d; it must be 0 or more, or None", color);
  return derive(self, tutti_split, color, key);
}

Object duplicate(PyObject* self, PyObject* arguments, PyObject* keywords) {
  parse(arguments, keywords, ":dup", {nullptr});
  return derive(self, tutti_dup);
}

Object shrink(PyObject* self, PyObject* arguments, PyObject* keywords) {
  parse(arguments, keywords, ":shrink", {nullptr});
  return derive(self, tutti_shrink);
}

Object grow(PyObject* self, PyObject* arguments, PyObject* keywords) {
  const char* rendezvous = nullptr;
  int most = 1;
  PyObject* wait = Py_None;
  parse(arguments, keywords, "|ziO:grow", {"rendezvous", "most", "wait", nullptr}, &rendezvous, &most, &wait);
  return derive(self, tutti_grow, rendezvous, most, milliseconds_of(wait, 50));
}

Object abort_calls(PyObject* self, PyObject* arguments, PyObject* keywords) {
  parse(arguments, keywords, ":abort", {nullptr});
  return check(tutti_abort(communicator_of(self).handle())), none();
}

Object set_timeout(PyObject* self, PyObject* arguments, PyObject* keywords) {
  PyObject* seconds = nullptr;
  parse(arguments, keywords, "O:set_timeout", {"timeout", nullptr}, &seconds);
  const int64_t milliseconds = timeout_of(seconds);
  return check(tutti_set_timeout(communicator_of(self).handle(), milliseconds)), none();
}

Object counter(PyObject* self, PyObject* arguments, PyObject* keywords) {
  const char* name = nullptr;
  parse(arguments, keywords, "s:counter", {"name", nullptr}, &name);
  uint64_t value = 0;
  check(tutti_counter(communicator_of(self).handle(), name, &value));
  return own(PyLong_FromUnsignedLongLong(value));
}

Object close_it(PyObject* self, PyObject* arguments, PyObject* keywords) {
  parse(arguments, keywords, ":close", {nullptr});
  return check(communicator_of(self).close()), none();
}

Object enter(PyObject* self, PyObject* /*arguments*/, PyObject* /*keywords*/) { return Object(Py_NewRef(self)); }

// An exception that is on its way says more than one from closing would.
Object leave(PyObject* self, PyObject* arguments, PyObject* /*keywords*/) {
  const tutti_status status = communicator_of(self).close();
  check(PyTuple_Size(arguments) > 0 && PyTuple_GetItem(arguments, 0) != Py_None ? TUTTI_OK : status);
  return none();
}

PyObject* rank_of(PyObject* self, void* /*closure*/) { return PyLong_FromLong(communicator_of(self).rank); }
PyObject* size_of(PyObject* self, void* /*closure*/) { return PyLong_FromLong(communicator_of(self).size); }
PyObject* handle_of(PyObject* self, void* /*closure*/) {
  return guarded([&] { return own(PyLong_FromVoidPtr(communicator_of(self).handle())); });
}
PyObject* describe(PyObject* self) {
  return PyUnicode_FromFormat("<tutti.Communicator: rank %d of %d>", communicator_of(self).rank,
                              communicator_of(self).size);
}

}  // namespace

void define_communicator(PyObject* module) {
  auto& methods = *new std::vector(call_methods());  // the type keeps them
  methods.insert(
      methods.end(),
      {method<split>("split", "split($self, color, key=0)\n--\n\nRanks of one color form a communicator."),
       method<duplicate>("dup", "dup($self)\n--\n\nAnother communicator of the same ranks."),
       method<shrink>("shrink", "shrink($self)\n--\n\nA communicator of the ranks that are left after a failure."),
       method<grow>("grow",
                    "grow($self, rendezvous=None, most=1, wait=0.05)\n--\n\n"
                    "A communicator with the processes that call tutti.join(), or None if none came."),
       method<abort_calls>("abort", "abort($self)\n--\n\nFails the communicator on every rank."),
       method<set_timeout>("set_timeout", "set_timeout($self, timeout)\n--\n\nSeconds that a wait may stand still."),
       method<counter>("counter", "counter($self, name)\n--\n\nThe value of a counter, such as bytes_sent."),
       method<close_it>("close", "close($self)\n--\n\nLeaves the communicator. Calls that are running fail."),
       method<enter>("__enter__", nullptr), method<leave>("__exit__", nullptr), PyMethodDef{}});
  static std::array properties{PyGetSetDef{"rank", rank_of, nullptr, "This process's number, from 0."},
                               PyGetSetDef{"size", size_of, nullptr, "The number of ranks."},
                               PyGetSetDef{"handle", handle_of, nullptr, "The address of the tutti_comm, for C code."},
                               PyGetSetDef{}};
  std::array slots{PyType_Slot{Py_tp_dealloc, reinterpret_cast<void*>(Instance<Communicator>::deallocate)},
                   PyType_Slot{Py_tp_repr, reinterpret_cast<void*>(describe)},
                   PyType_Slot{Py_tp_methods, methods.data()}, PyType_Slot{Py_tp_getset, properties.data()},
                   PyType_Slot{}};
  Instance<Communicator>::define(module, "tutti.Communicator", slots.data());
}

}  // namespace tutti::python
