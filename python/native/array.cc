#include "python/native/array.h"

#include <bit>
#include <string_view>

namespace tutti::python {
namespace {

// DLPack's structures, as its version 1 lays them out.
struct DlTensor {
  std::byte* data;
  int32_t device_type, device_id, dimensions;
  uint8_t code, bits;
  uint16_t lanes;
  const int64_t *shape, *strides;
  uint64_t byte_offset;
};
struct DlVersioned {
  uint32_t major, minor;
  void *context, *deleter;
  uint64_t flags;
  DlTensor tensor;
};
constexpr int32_t kDlCpu = 1, kDlPinnedByCuda = 3;
constexpr uint64_t kDlReadOnly = 1, kDlCopied = 2;

// With DLPack's codes.
enum class Kind : uint8_t { integer = 0, natural = 1, floating = 2, other = 3, bfloat = 4, complex = 5, boolean = 6 };

tutti_dtype dtype_of(Kind kind, size_t bytes, const char* name) {
  const int log = std::has_single_bit(bytes) ? std::countr_zero(bytes) : 64;
  if (kind == Kind::integer && log <= 3) return TUTTI_INT8 + log;
  if (kind == Kind::natural && log <= 3) return TUTTI_UINT8 + log;
  if (kind == Kind::floating && bytes == 2) return TUTTI_FLOAT16;
  if (kind == Kind::floating && bytes == 4) return TUTTI_FLOAT32;
  if (kind == Kind::floating && bytes == 8) return TUTTI_FLOAT64;
  if (kind == Kind::bfloat && bytes == 2) return TUTTI_BFLOAT16;
  if (kind == Kind::complex && bytes == 8) return TUTTI_COMPLEX64;
  if (kind == Kind::complex && bytes == 16) return TUTTI_COMPLEX128;
  if (kind == Kind::boolean && bytes == 1) return TUTTI_BOOL;
  if (bytes == 0 || bytes >= 1 << 30)
    raise(PyExc_TypeError, "an element of %s has %zu bytes; it must have 1 to 2^30 - 1", name, bytes);
  return TUTTI_OPAQUE(bytes);
}

// Of a format of the struct module's.
Kind kind_of(std::string_view format, const char* name) {
  constexpr char kOurOrder = std::endian::native == std::endian::little ? '<' : '>';
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with(kOurOrder)) format.remove_prefix(1);
  if (format == "f" || format == "d" || format == "e") return Kind::floating;
  if (format == "Zf" || format == "Zd" || format == "F" || format == "D") return Kind::complex;
  if (format == "?") return Kind::boolean;
  if (format.size() == 1 && format.find_first_of("bhilqn") == 0) return Kind::integer;
  if (format.size() == 1 && format.find_first_of("BHILQNc") == 0) return Kind::natural;
  for (bool in_field_name = false; const char letter : format) {
    in_field_name ^= letter == ':';
    if (letter == 'O' && !in_field_name)
      raise(PyExc_TypeError, "%s holds Python objects, which mean nothing in another process", name);
  }
  return Kind::other;
}

Object export_dlpack(PyObject* object, const char* name) {
  if (!PyObject_HasAttrString(object, "__dlpack__"))
    raise(PyExc_TypeError, "%s must be an array, with the buffer protocol or DLPack, and is of %R", name,
          Py_TYPE(object));
  if (PyObject_HasAttrString(object, "is_neg") && own(PyObject_CallMethod(object, "is_neg", nullptr)).get() == Py_True)
    raise(PyExc_ValueError, "%s is a negative view, whose sign DLPack would lose; give its resolve_neg()", name);
  const Object method = own(PyObject_GetAttrString(object, "__dlpack__")), nothing = own(PyTuple_New(0));
  const Object keywords = own(Py_BuildValue("{s(ii)sO}", "max_version", 1, 0, "copy", Py_False));
  PyObject* capsule = PyObject_Call(method.get(), nothing.get(), keywords.get());
  if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError)) return own(capsule);
  PyErr_Clear();  // it is from before version 1
  return own(PyObject_CallNoArgs(method.get()));
}

}  // namespace

void Array::borrow(PyObject* object, const char* name, bool written) {
  // An array may have types that only one of the two can describe, as JAX has bfloat16.
  const bool as_buffer = PyObject_GetBuffer(object, &view_, PyBUF_RECORDS_RO) == 0;
  if (!as_buffer && !PyErr_ExceptionMatches(PyExc_TypeError) && !PyErr_ExceptionMatches(PyExc_BufferError))
    throw Raised{};
  if (!as_buffer) PyErr_Clear();
  const Traits traits = as_buffer ? read_buffer(name) : borrow_dlpack(object, name);
  if (written && traits.read_only)
    raise(PyExc_ValueError, "%s is read-only, and the call would write to it; give an array that is writable", name);
  if (!traits.contiguous)
    raise(PyExc_ValueError, "%s is not contiguous in C order; copy it, as numpy.ascontiguousarray does", name);
}

Array::Traits Array::read_buffer(const char* name) {
  dtype = dtype_of(kind_of(view_.format ? view_.format : "B", name), view_.itemsize, name);
  data = static_cast<std::byte*>(view_.buf);
  count = view_.len / view_.itemsize;
  return {PyBuffer_IsContiguous(&view_, 'C') != 0, view_.readonly != 0};
}

// The capsule is kept as it came, so its own destructor gives the tensor back.
Array::Traits Array::borrow_dlpack(PyObject* object, const char* name) {
  capsule_ = export_dlpack(object, name);
  const bool versioned = PyCapsule_IsValid(capsule_.get(), "dltensor_versioned");
  const void* pointer = PyCapsule_GetPointer(capsule_.get(), versioned ? "dltensor_versioned" : "dltensor");
  if (!pointer) throw Raised{};
  const auto* outer = versioned ? static_cast<const DlVersioned*>(pointer) : nullptr;
  if (outer && outer->major != 1) raise(PyExc_TypeError, "%s has version %u of DLPack, and not 1", name, outer->major);
  const DlTensor& tensor = outer ? outer->tensor : *static_cast<const DlTensor*>(pointer);
  if (tensor.device_type != kDlCpu && tensor.device_type != kDlPinnedByCuda)
    raise(PyExc_ValueError, "%s is not in host memory; move it to the CPU", name);
  const size_t bits = size_t{tensor.bits} * tensor.lanes;
  if (bits % 8) raise(PyExc_TypeError, "an element of %s has %zu bits, which is no whole number of bytes", name, bits);
  dtype = dtype_of(tensor.lanes == 1 ? Kind{tensor.code} : Kind::other, bits / 8, name);
  data = tensor.data + tensor.byte_offset;
  bool contiguous = true;
  int64_t elements = 1;
  for (int index = tensor.dimensions - 1; index >= 0; elements *= tensor.shape[index--])
    contiguous &= !tensor.strides || tensor.shape[index] == 1 || tensor.strides[index] == elements;
  count = elements;
  return {contiguous || count == 0, outer && (outer->flags & (kDlReadOnly | kDlCopied))};
}

}  // namespace tutti::python
