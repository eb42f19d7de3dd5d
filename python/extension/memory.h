// Tensors in memory that Tutti moves without a copy.
#pragma once

#include <ATen/ATen.h>

namespace tutti::pytorch {

// A tensor of bytes in memory from tutti_alloc.
at::Tensor allocate(int64_t bytes);

// Whether PyTorch takes its large CPU tensors from Tutti's heap, from now on.
void use_heap(bool enabled);

}  // namespace tutti::pytorch
