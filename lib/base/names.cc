#include "lib/base/names.h"

#include <array>

#include "config.h"

namespace tutti::core {
namespace {

template <size_t kCount>
const char* nth(const std::array<const char*, kCount>& names, int index) {
  return static_cast<size_t>(index) < kCount ? names[index] : nullptr;
}

}  // namespace

const char* version() { return PACKAGE_VERSION; }

const char* dtype_name(tutti_dtype dtype) {
  static constexpr std::array kNames{"int8",        "int16",       "int32",         "int64",        "uint8",
                                     "uint16",      "uint32",      "uint64",        "float16",      "bfloat16",
                                     "float32",     "float64",     "bool",          "complex64",    "complex128",
                                     "int32_index", "int64_index", "float32_index", "float64_index"};
  return dtype > TUTTI_OPAQUE(0) ? "opaque" : nth(kNames, dtype);
}

const char* op_name(tutti_op op) {
  static constexpr std::array kNames{"sum",  "prod", "min", "max",  "avg",    "band",  "bor",
                                     "bxor", "land", "lor", "lxor", "minloc", "maxloc"};
  return nth(kNames, op);
}

std::string dtype_text(tutti_dtype dtype) {
  if (dtype > TUTTI_OPAQUE(0)) return "opaque(" + std::to_string(dtype - TUTTI_OPAQUE(0)) + ")";
  return dtype_name(dtype) ? dtype_name(dtype) : "unknown";
}

}  // namespace tutti::core
