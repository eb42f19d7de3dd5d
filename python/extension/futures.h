// PyTorch's futures, for the results of a call.
#pragma once

#include <ATen/core/ivalue.h>

namespace tutti::pytorch {

using Future = c10::intrusive_ptr<c10::ivalue::Future>;

Future make_future();
// False only if the future is incomplete and nothing has been attached to it.
bool may_call_back(const Future& future);

}  // namespace tutti::pytorch
