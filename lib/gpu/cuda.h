// NVIDIA's GPUs. There is one Gpu for each CUDA context whose memory Tutti is given.
#pragma once

#include "lib/gpu/cuda_api.h"
#include "lib/gpu/gpu.h"

namespace tutti::core::cuda {

GpuPlace locate(const Api& api, const void* address, bool pinned_too);
// The context that the CUDA runtime uses for the device.
Handle primary_context(const Api& api, int ordinal);

// Makes a context this thread's for a while. Its calls meanwhile do not spoil a graph that another thread is capturing.
class InContext {
 public:
  InContext(const Api& api, Handle context, const std::string& name);
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();

 private:
  const Api& api_;
  int capture_mode_ = kRelaxedCapture;
};

}  // namespace tutti::core::cuda
