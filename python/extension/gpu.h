// Orders one call's CUDA tensors with the program's streams. It uses only PyTorch's device-generic interfaces, so the
// backend builds the same whether or not PyTorch has CUDA.
//
// The call has a stream from PyTorch's pool, which waits for what the current stream held when the call was made. The
// call is over only when its results are on the GPU, and it holds its tensors until then. So any stream may use the
// results, and the allocator needs no record of the call's own stream.
#pragma once

#include <ATen/ATen.h>

#include <functional>

namespace tutti::pytorch {

class GpuOrder {
 public:
  // For each tensor of the call.
  void note(const at::Tensor& tensor) {
    if (!tensor.is_cpu()) note(tensor.device());
  }
  explicit operator bool() const { return stream_.has_value(); }

  // On the program's thread, once the inputs have been given to the current stream.
  void follow_current_stream() const;
  // These may be on any thread.
  void* native_stream() const { return native_; }
  void finish(const std::function<void()>& fill_outputs) const;

 private:
  void note(c10::Device device);

  std::optional<c10::Stream> stream_;
  void* native_ = nullptr;  // its cudaStream_t
};

}  // namespace tutti::pytorch
