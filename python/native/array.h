// The memory of a Python array, borrowed through the buffer protocol or DLPack. It is never copied.
#pragma once

#include "python/native/interpreter.h"

namespace tutti::python {

class Array {
 public:
  Array() = default;
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() { give_back(); }

  // Once. Raises, naming the parameter, unless the elements lie in host memory, one after another in C order.
  void borrow(PyObject* object, const char* name, bool written);
  void give_back() {
    if (view_.obj) PyBuffer_Release(&view_);
    capsule_.reset();
  }

  std::byte* data = nullptr;
  size_t count = 0;
  tutti_dtype dtype = TUTTI_UINT8;  // opaque for a type that Tutti can only move

 private:
  struct Traits {
    bool contiguous, read_only;
  };
  Traits read_buffer(const char* name);
  Traits borrow_dlpack(PyObject* object, const char* name);

  Py_buffer view_{};
  Object capsule_;
};

}  // namespace tutti::python
