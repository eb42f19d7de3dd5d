// What the module needs of CPython's stable ABI: references, exceptions, and waits that heed signals without the GIL.
#pragma once

#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <tutti/tutti.h>

#include <memory>
#include <new>

namespace tutti::python {

// Thrown once Python's own exception has been set.
struct Raised {};

template <class... Arguments>
[[noreturn, gnu::cold]] void raise(PyObject* type, const char* format, Arguments... arguments) {
  if constexpr (sizeof...(arguments) == 0)
    PyErr_SetString(type, format);
  else
    PyErr_Format(type, format, arguments...);
  throw Raised{};
}

struct Decref {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, Decref>;

// Takes over the result of a function that gives a new reference, or null if it has raised.
inline Object own(PyObject* result) {
  if (!result) throw Raised{};
  return Object(result);
}
inline Object none() { return Object(Py_NewRef(Py_None)); }
inline Object boolean(bool value) { return Object(PyBool_FromLong(value)); }

template <class... Places>
void parse(PyObject* arguments, PyObject* keywords, const char* format, std::initializer_list<const char*> names,
           Places*... places) {
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, format, const_cast<char**>(names.begin()), places...))
    throw Raised{};
}

// Of seconds. None is `otherwise`, and infinity is TUTTI_NO_TIMEOUT.
int64_t milliseconds_of(PyObject* seconds, int64_t otherwise);
// The same for a deadline, which cannot be 0. None is the default.
int64_t timeout_of(PyObject* seconds);

// The edge of the module: C++ exceptions go no further.
template <class Body>
PyObject* guarded(Body body) noexcept {
  try {
    return body().release();
  } catch (const Raised&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

// Hides an exception that is on its way from the code that cleans up, whose own can only be printed.
class SavedException {
 public:
  SavedException() { PyErr_Fetch(&type_, &value_, &traceback_); }
  SavedException(const SavedException&) = delete;
  SavedException& operator=(const SavedException&) = delete;
  ~SavedException() {
    if (PyErr_Occurred()) PyErr_WriteUnraisable(nullptr);
    PyErr_Restore(type_, value_, traceback_);
  }

 private:
  PyObject *type_ = nullptr, *value_ = nullptr, *traceback_ = nullptr;
};

// A Python object whose state is a T.
template <class T>
struct Instance {
  PyObject header;
  T value;

  static inline PyTypeObject* type = nullptr;

  static T& of(PyObject* object) { return reinterpret_cast<Instance*>(object)->value; }
  static Object make() {
    Object object = own(PyType_GenericAlloc(type, 0));
    new (&of(object.get())) T;
    return object;
  }
  static void deallocate(PyObject* object) {
    const SavedException saved;
    of(object).~T();
    PyObject_Free(object);
    Py_DECREF(reinterpret_cast<PyObject*>(type));
  }
  // `slots` ends with an empty one.
  static void define(PyObject* module, const char* name, PyType_Slot* slots) {
    PyType_Spec spec{name, sizeof(Instance), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, slots};
    type = reinterpret_cast<PyTypeObject*>(own(PyType_FromSpec(&spec)).release());
    if (PyModule_AddType(module, type)) throw Raised{};
  }
};

// Its thread is without the GIL for as long as it lasts, except to run Python's signal handlers now and then.
class Waiting {
 public:
  Waiting() noexcept;
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting();

  // For tutti_options::idle. A handler that raises ends the wait, and its exception stays set.
  static int run_signal_handlers(void* /*context*/);

 private:
  Waiting* const outer_;  // beneath a handler
  PyThreadState* const thread_;
  int64_t due_ns_ = 0;
  bool raised_ = false;
};

[[noreturn, gnu::cold]] void raise_last_error(tutti_status status);

inline void check(tutti_status status) {
  if (status != TUTTI_OK || PyErr_Occurred()) raise_last_error(status);
}

template <class Call>
void without_gil(Call call) {
  const auto wait = [&] {
    const Waiting waiting;
    return call();
  };
  check(wait());
}

}  // namespace tutti::python
