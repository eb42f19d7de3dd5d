// Device memory for --buffers cuda.
#pragma once

#include "lib/gpu/cuda.h"

namespace tutti::bench {

class CudaMemory {
 public:
  // Ranks take the GPUs in turn. Throws if there is none.
  CudaMemory(size_t bytes, int rank);
  CudaMemory(const CudaMemory&) = delete;
  CudaMemory& operator=(const CudaMemory&) = delete;
  ~CudaMemory();

  std::byte* data() const { return reinterpret_cast<std::byte*>(address_); }
  void upload(const std::byte* from) const { core::copy_now(gpu_, data(), nullptr, from, bytes_); }
  void download(std::byte* to) const { core::copy_now(nullptr, to, gpu_, data(), bytes_); }

 private:
  const core::cuda::Api& api_;
  const int ordinal_;
  const std::string name_;
  const size_t bytes_;
  core::cuda::Address address_ = 0;
  core::Gpu* gpu_ = nullptr;
};

}  // namespace tutti::bench
