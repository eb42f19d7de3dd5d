// The sum of sparse tensors, which DistributedDataParallel needs for sparse embeddings.
#pragma once

#include "python/extension/call.h"

namespace tutti::pytorch {

// Replaces COO tensors with the coalesced sum of those of all ranks. The sizes travel first, and then the data.
void sum_sparse(TensorCall& call, at::TensorList tensors);

}  // namespace tutti::pytorch
