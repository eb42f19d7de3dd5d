#include "lib/gpu/buffer.h"

#include "lib/gpu/cuda.h"

namespace tutti::core {

bool gpus_possible() {
  static const bool present = cuda::present();
  return present || gpu_driver_loaded();
}

bool gpu_driver_loaded() { return cuda::loaded_driver() != nullptr; }

// A v form's first part may lie far from the buffer's start, but the last byte is always a part's.
GpuPlace locate(std::span<const std::byte> buffer, bool pinned_too) {
  const cuda::Api* api = buffer.empty() ? nullptr : cuda::loaded_driver();
  return api ? cuda::locate(*api, &buffer.back(), pinned_too) : GpuPlace{};
}

GpuBuffer::GpuBuffer(GpuPlace place, void* stream) : place_(place) {
  if (!place.gpu) return;
  earlier_work_[0] = place.gpu->mark(stream);
  if (Gpu* callers = place.gpu->other_owner_of(stream)) earlier_work_[1] = callers->mark(stream);
}

}  // namespace tutti::core
