// Tells a call's buffers that are on a GPU from those on the host. Tutti never loads a GPU's driver for that: a process
// that has not loaded one has no such memory.
#pragma once

#include <span>

#include "lib/gpu/gpu.h"

namespace tutti::core {

// Whether this process has a GPU's driver, or may well load one. If not, its calls need not ask about their buffers.
bool gpus_possible();
bool gpu_driver_loaded();
// Null for host memory, and for a buffer that is empty.
Gpu* find_gpu(std::span<const std::byte> buffer);

// Where a buffer is, and whether it may be touched yet. By default it is on the host.
class GpuBuffer {
 public:
  GpuBuffer() = default;
  // It is ready once the work that `stream` has now is done.
  GpuBuffer(std::span<const std::byte> buffer, void* stream) : gpu_(find_gpu(buffer)) {
    if (gpu_) earlier_work_ = gpu_->mark(stream);
  }

  explicit operator bool() const { return gpu_ != nullptr; }
  Gpu* gpu() const { return gpu_; }
  bool ready() { return Gpu::reached(earlier_work_); }
  // The GPU, if the buffer has not yet been found ready.
  const Gpu* awaited() const { return earlier_work_ ? gpu_ : nullptr; }

 private:
  Gpu* gpu_ = nullptr;
  Gpu::Marker earlier_work_;
};

}  // namespace tutti::core
