#include "lib/gpu/buffer.h"

#include "lib/gpu/cuda.h"

namespace tutti::core {

bool gpus_possible() {
  static const bool present = cuda::present();
  return present || gpu_driver_loaded();
}

bool gpu_driver_loaded() { return cuda::loaded_driver() != nullptr; }

// A v form's first part may lie far from the buffer's start, but the last byte is always a part's.
Gpu* find_gpu(std::span<const std::byte> buffer) {
  const cuda::Api* api = buffer.empty() ? nullptr : cuda::loaded_driver();
  return api ? cuda::find(*api, &buffer.back()) : nullptr;
}

}  // namespace tutti::core
