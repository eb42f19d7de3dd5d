// Minloc and maxloc, on pairs of a value and an index. They follow the rules of kernels.h, and zero a pair's padding.
#pragma once

#include "lib/reduce/kernels.h"

namespace tutti::core {

// Null unless the type is a pair and the op is one of the two.
Binary find_location_kernel(tutti_dtype dtype, tutti_op op);

}  // namespace tutti::core
