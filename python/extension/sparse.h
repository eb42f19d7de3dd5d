// The sum of sparse tensors, which DistributedDataParallel needs for sparse embeddings.
#pragma once

#include "python/extension/call.h"

namespace tutti::pytorch {

// Replaces a COO tensor with the coalesced sum over all ranks. It blocks, as the sizes must travel before the data.
void sum_sparse(const Comm& comm, const at::Tensor& tensor);

}  // namespace tutti::pytorch
