// tutti._native. The package's own Python gives these functions their keywords and defaults.
#include <array>
#include <cstring>

#include "python/native/communicator.h"

namespace tutti::python {
namespace {

// The context is a function from this rank's bytes to those of all, whose length it has checked. An exception of its
// own stays set.
int allgather_in_python(const void* mine, void* all, size_t bytes, void* function) {
  const PyGILState_STATE state = PyGILState_Ensure();
  if (!PyErr_Occurred()) {
    PyObject* const own_part =
        PyBytes_FromStringAndSize(static_cast<const char*>(mine), static_cast<Py_ssize_t>(bytes));
    const Object parts(PyObject_CallFunction(static_cast<PyObject*>(function), "N", own_part));
    if (const char* data = parts ? PyBytes_AsString(parts.get()) : nullptr)
      std::memcpy(all, data, PyBytes_Size(parts.get()));
  }
  const bool failed = PyErr_Occurred();
  PyGILState_Release(state);
  return failed;
}

template <auto kEnter>
Object enter_job(PyObject* /*module*/, PyObject* arguments, PyObject* keywords) {
  tutti_options options = TUTTI_OPTIONS_INIT;
  PyObject *timeout = Py_None, *allgather = Py_None;
  parse(arguments, keywords, "zsO|iiO", {"", "", "", "", "", "", nullptr}, &options.rendezvous, &options.settings,
        &timeout, &options.rank, &options.size, &allgather);
  options.timeout_ms = timeout_of(timeout);
  if (allgather != Py_None) options.allgather = allgather_in_python, options.allgather_context = allgather;
  options.idle = Waiting::run_signal_handlers;
  return Communicator::made_by([&](tutti_comm** made) { return kEnter(&options, made); });
}

Object close_all(PyObject* /*module*/, PyObject* /*arguments*/, PyObject* /*keywords*/) {
  Communicator::close_all();
  return check(TUTTI_OK), none();
}

Object setting(PyObject* /*module*/, PyObject* arguments, PyObject* keywords) {
  const char* name = nullptr;
  parse(arguments, keywords, "s:setting", {"name", nullptr}, &name);
  std::array<char, 4096> text{};
  check(tutti_setting(name, text.data(), text.size()));
  return own(PyUnicode_DecodeFSDefault(text.data()));
}

// What a memoryview from tutti.alloc keeps alive.
struct Block {
  std::unique_ptr<void, decltype(&tutti_free)> data{nullptr, tutti_free};
  Py_ssize_t bytes = 0;
};

int lend(PyObject* self, Py_buffer* view, int flags) {
  const Block& block = Instance<Block>::of(self);
  return PyBuffer_FillInfo(view, self, block.data.get(), block.bytes, 0, flags);
}

Object allocate(PyObject* /*module*/, PyObject* arguments, PyObject* keywords) {
  const Object object = Instance<Block>::make();
  Block& block = Instance<Block>::of(object.get());
  parse(arguments, keywords, "n:alloc", {"nbytes", nullptr}, &block.bytes);
  if (block.bytes < 0) raise(PyExc_ValueError, "nbytes is %zd; it must be 0 or more", block.bytes);
  void* data = nullptr;
  const tutti_status status = tutti_alloc(block.bytes, &data);
  block.data.reset(data);
  check(status);
  return own(PyMemoryView_FromObject(object.get()));
}

Object make_module() {
  static std::array functions{
      method<enter_job<tutti_init>>("init", nullptr),
      method<enter_job<tutti_join>>("join", nullptr),
      method<close_all>("close_all", nullptr),
      method<setting>("setting", nullptr),
      method<allocate>("alloc", "alloc(nbytes)\n--\n\nZeroed memory that other ranks and cards reach with no copy."),
      PyMethodDef{}};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "tutti._native", nullptr, -1, functions.data()};
  Object module = own(PyModule_Create(&definition));
  define_communicator(module.get());
  define_request(module.get());
  std::array slots{PyType_Slot{Py_tp_dealloc, reinterpret_cast<void*>(Instance<Block>::deallocate)},
                   PyType_Slot{Py_bf_getbuffer, reinterpret_cast<void*>(lend)}, PyType_Slot{}};
  Instance<Block>::define(module.get(), "tutti._native.Block", slots.data());
  if (PyModule_AddStringConstant(module.get(), "version", tutti_version())) throw Raised{};
  return module;
}

}  // namespace
}  // namespace tutti::python

PyMODINIT_FUNC PyInit__native() { return tutti::python::guarded(tutti::python::make_module); }
