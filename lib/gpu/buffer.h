// Tells a call's buffers that are on a GPU from those on the host. Tutti never loads a GPU's driver for that: a process
// that has not loaded one has no such memory.
#pragma once

#include <array>
#include <span>

#include "lib/gpu/gpu.h"

namespace tutti::core {

// Whether this process has a GPU's driver, or may well load one. If not, its calls need not ask about their buffers.
bool gpus_possible();
bool gpu_driver_loaded();
// With `pinned_too`, host memory that a GPU has pinned is given with that GPU. An empty buffer is nowhere.
GpuPlace locate(std::span<const std::byte> buffer, bool pinned_too);

// Where a buffer is, and whether it may be touched yet. By default it is ordinary host memory.
class GpuBuffer {
 public:
  GpuBuffer() = default;
  // It is ready once the work that `stream` has now is done. A default stream is the calling thread's and the buffer's.
  GpuBuffer(GpuPlace place, void* stream);

  explicit operator bool() const { return gpu() != nullptr; }
  Gpu* gpu() const { return place_.on_host ? nullptr : place_.gpu; }  // that has the memory
  bool plain() const { return !gpu() && !awaited(); }                 // the CPU may touch it now
  bool ready() { return !awaited() || (Gpu::reached(earlier_work_[0]) && Gpu::reached(earlier_work_[1])); }
  // A GPU, if the buffer has not yet been found ready.
  const Gpu* awaited() const { return earlier_work_[0] || earlier_work_[1] ? place_.gpu : nullptr; }

 private:
  GpuPlace place_;
  std::array<Gpu::Marker, 2> earlier_work_;
};

}  // namespace tutti::core
