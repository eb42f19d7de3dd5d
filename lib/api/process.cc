// The calls that need no communicator: names, errors, memory and user-defined ops.
#include "lib/api/guard.h"
#include "lib/base/names.h"
#include "lib/heap/heap.h"

using namespace tutti::core;

tutti_status tutti::core::report_exception(const char* function) noexcept try {
  const Error error = current_error();
  set_last_error(text(function, ": ", error.what()));
  return error.status();
} catch (...) {
  set_last_error("out of memory");
  return TUTTI_ERR_RESOURCE;
}

const char* tutti_last_error(void) { return last_error(); }
int tutti_last_culprit(void) { return last_error_details().culprit; }
const char* tutti_last_mismatch(void) { return last_error_details().mismatch; }
const char* tutti_version(void) { return version(); }
const char* tutti_dtype_name(tutti_dtype dtype) { return dtype_name(dtype); }
size_t tutti_dtype_size(tutti_dtype dtype) { return tutti::plan::dtype_size(dtype); }
const char* tutti_op_name(tutti_op op) { return op_name(op); }

tutti_status tutti_setting(const char* name, char* text, size_t size) {
  return guarded(__func__, [&] {
    if (!text || size == 0) fail(TUTTI_ERR_ARGUMENT, "there is no room for the text");
    *text = 0;
    const std::string value = spell_setting(environ, &required(name, "the name"));
    if (value.size() >= size) fail(TUTTI_ERR_ARGUMENT, "the value of ", name, " needs ", value.size() + 1, " bytes");
    text[value.copy(text, size)] = 0;
  });
}

tutti_status tutti_alloc(size_t bytes, void** data) {
  return guarded(__func__, [&] {
    required(data, "data") = nullptr;
    auto region = Heap::get().allocate_region(bytes);
    add_region(region);
    *data = region->memory().data();
  });
}

tutti_status tutti_free(void* data) {
  return guarded(__func__, [&] {
    if (data && !remove_allocation(data)) fail(TUTTI_ERR_ARGUMENT, data, " is not from tutti_alloc, or has been freed");
  });
}

void* tutti_heap_alloc(size_t bytes) try {
  return bytes < Heap::kLeastBlock ? nullptr : Heap::get().allocate(bytes, 64, false);
} catch (const std::exception&) {
  return nullptr;
}

int tutti_heap_free(void* data) {
  Heap* const heap = Heap::owner_of(data);
  return heap && heap->release(data);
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

tutti_status tutti_op_create_ordered(tutti_op_function function, void* context, tutti_op* op) {
  return guarded(__func__, [&] {
    required(op, "op"), *op = add_user_op({&required(function, "the function"), context, true});
  });
}

tutti_status tutti_op_create_scaled_sum(double factor, tutti_op* op) {
  return guarded(__func__, [&] { required(op, "op"), *op = add_user_op({.factor = factor}); });
}

tutti_status tutti_op_destroy(tutti_op op) {
  return guarded(__func__, [&] {
    if (!remove_user_op(op)) fail(TUTTI_ERR_ARGUMENT, op, " is not a user-defined op");
  });
}
