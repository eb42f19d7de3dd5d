#include "python/extension/futures.h"

namespace tutti::pytorch {
namespace {

bool peek(c10::ivalue::Future& future);

// A future does not tell whether it has callbacks, and the order of a group's calls depends on that. An explicit
// instantiation may name private members, and a build serves just one release of PyTorch.
template <auto kMutex, auto kCallbacks>
struct Peek {
  friend bool peek(c10::ivalue::Future& future) {
    const std::lock_guard lock(future.*kMutex);
    return future.completed() || !(future.*kCallbacks).empty();
  }
};
template struct Peek<&c10::ivalue::Future::mutex_, &c10::ivalue::Future::callbacks_>;

}  // namespace

Future make_future(at::TensorList results) {
  std::vector<c10::Device> gpus;
  for (const at::Tensor& result : results)
    if (result.is_cuda()) gpus = {result.device()};
  return c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(gpus));
}

bool may_call_back(const Future& future) { return peek(*future); }

}  // namespace tutti::pytorch
