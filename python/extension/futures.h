// PyTorch's futures, for the results of a call.
#pragma once

#include <ATen/core/ivalue.h>

namespace tutti::pytorch {

using Future = c10::intrusive_ptr<c10::ivalue::Future>;

// It knows the GPU of the results, so that callbacks and those who wait for them have their streams ordered.
Future make_future(at::TensorList results);
// False only if the future is incomplete and nothing has been attached to it.
bool may_call_back(const Future& future);

}  // namespace tutti::pytorch
