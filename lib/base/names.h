// What the release, the types and the ops are called.
#pragma once

#include <tutti/tutti.h>

#include <string>

namespace tutti::core {

const char* version();

// Null for a value that has no name.
const char* dtype_name(tutti_dtype dtype);
const char* op_name(tutti_op op);

std::string dtype_text(tutti_dtype dtype);  // "float32", "opaque(12)" or "unknown"

}  // namespace tutti::core
