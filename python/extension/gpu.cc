#include "python/extension/gpu.h"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <dlfcn.h>

namespace tutti::pytorch {
namespace {

// From PyTorch's stable C interface, which is the one way to a cudaStream_t that needs no header of CUDA's.
void* cuda_stream_of(c10::Stream stream) {
  using Current = int32_t(int32_t device, void** stream);
  static void* const library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  static auto* const current =
      reinterpret_cast<Current*>(library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr);
  TORCH_CHECK_VALUE(current, "tutti: a tensor is on a GPU that is not NVIDIA's; move it with .cpu()");
  const c10::StreamGuard guard(stream);
  void* native = nullptr;
  TORCH_CHECK(current(stream.device_index(), &native) == 0, "tutti: PyTorch gives no stream for ", stream.device());
  return native;
}

}  // namespace

void GpuOrder::note(c10::Device device) {
  if (!stream_) {
    stream_ = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, true);
    native_ = cuda_stream_of(*stream_);
  }
  TORCH_CHECK_VALUE(device == stream_->device(), "tutti: the tensors of one call are on ", stream_->device(), " and ",
                    device, "; give each rank one GPU");
}

void GpuOrder::follow_current_stream() const {
  c10::Event event(stream_->device_type());
  event.record(c10::impl::VirtualGuardImpl(stream_->device_type()).getStream(stream_->device()));
  event.block(*stream_);
}

void GpuOrder::finish(const std::function<void()>& fill_outputs) const {
  const c10::StreamGuard guard(*stream_);
  try {
    fill_outputs();
  } catch (...) {
    stream_->synchronize();
    throw;
  }
  stream_->synchronize();
}

}  // namespace tutti::pytorch
