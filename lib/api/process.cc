// The calls that need no communicator: names, errors, memory and user-defined ops.
#include "config.h"
#include "lib/api/guard.h"

using namespace tutti::core;

tutti_status tutti::core::report_exception(const char* function) noexcept try {
  const Error error = current_error();
  set_last_error(text(function, ": ", error.what()));
  return error.status();
} catch (...) {
  set_last_error("out of memory");
  return TUTTI_ERR_RESOURCE;
}

namespace {

template <size_t kCount>
const char* nth(const std::array<const char*, kCount>& names, int index) {
  return static_cast<size_t>(index) < kCount ? names[index] : nullptr;
}

}  // namespace

const char* tutti_last_error(void) { return last_error(); }
const char* tutti_version(void) { return PACKAGE_VERSION; }

const char* tutti_dtype_name(tutti_dtype dtype) {
  static constexpr std::array kNames{"int8",   "int16",   "int32",    "int64",   "uint8",   "uint16", "uint32",
                                     "uint64", "float16", "bfloat16", "float32", "float64", "bool"};
  return nth(kNames, dtype);
}

size_t tutti_dtype_size(tutti_dtype dtype) { return tutti_dtype_name(dtype) ? tutti::plan::kWidths.at(dtype) : 0; }

const char* tutti_op_name(tutti_op op) {
  static constexpr std::array kNames{"sum", "prod", "min", "max", "avg", "band", "bor", "bxor", "land", "lor"};
  return nth(kNames, op);
}

tutti_status tutti_alloc(size_t bytes, void** data) {
  return guarded(__func__, [&] {
    required(data, "data") = nullptr;
    auto region = std::make_shared<Region>(bytes);
    add_region(region);
    *data = region->memory().data();
  });
}

tutti_status tutti_free(void* data) {
  return guarded(__func__, [&] {
    if (data && !remove_allocation(data)) fail(TUTTI_ERR_ARGUMENT, data, " is not from tutti_alloc, or has been freed");
  });
}

tutti_status tutti_register(void* data, size_t bytes, tutti_region** region) {
  return guarded(__func__, [&] {
    required(region, "region") = nullptr;
    if (!data && bytes) fail(TUTTI_ERR_ARGUMENT, "data is NULL");
    if (bytes > UINTPTR_MAX - reinterpret_cast<uintptr_t>(data))
      fail(TUTTI_ERR_ARGUMENT, "the range passes the end of memory");
    auto made = std::make_shared<Region>(std::span(static_cast<std::byte*>(data), bytes));
    add_region(made);
    *region = reinterpret_cast<tutti_region*>(made.get());
  });
}

tutti_status tutti_deregister(tutti_region* region) {
  return guarded(__func__, [&] {
    if (region && !remove_region(reinterpret_cast<Region*>(region)))
      fail(TUTTI_ERR_ARGUMENT, "the region is not registered");
  });
}

tutti_status tutti_op_create(tutti_op_function function, void* context, tutti_op* op) {
  return guarded(__func__, [&] {
    required(op, "op"), *op = add_user_op({&required(function, "the function"), context});
  });
}

tutti_status tutti_op_destroy(tutti_op op) {
  return guarded(__func__, [&] {
    if (!remove_user_op(op)) fail(TUTTI_ERR_ARGUMENT, op, " is not a user-defined op");
  });
}
