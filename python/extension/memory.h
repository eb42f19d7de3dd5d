// Tensors in memory that Tutti moves without a copy.
#pragma once

#include <ATen/ATen.h>

namespace tutti::pytorch {

// A tensor of bytes in memory from tutti_alloc.
at::Tensor allocate(int64_t bytes);

}  // namespace tutti::pytorch
