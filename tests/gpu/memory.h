// What a program with GPUs does around its calls. It works on the stand-in and on NVIDIA's driver alike.
#pragma once

#include <atomic>
#include <stdexcept>

#include "tests/gpu/strict/control.h"
#include "tests/support/trial.h"

namespace support {

inline void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

inline CUdeviceptr address_of(const void* data) { return reinterpret_cast<CUdeviceptr>(data); }

inline int gpu_count() {
  int count = 0;
  check(cuInit(0));
  check(cuDeviceGetCount(&count));
  return count;
}

// A thread has a context only while it uses a GPU itself, so Tutti must find its own.
class OnGpu {
 public:
  explicit OnGpu(int gpu) {
    CUcontext context = nullptr;
    check(cuDevicePrimaryCtxRetain(&context, gpu % gpu_count()));
    check(cuCtxPushCurrent(context));
  }
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu() { cuCtxPopCurrent(nullptr); }
};

class GpuMemory final : public Remote {
 public:
  enum class Kind { device, pooled, managed, pinned };

  GpuMemory(int gpu, size_t bytes, Kind kind = Kind::device) : gpu_(gpu), bytes_(bytes), kind_(kind) {
    const OnGpu on(gpu_);
    check(kind == Kind::pinned   ? cuMemHostAlloc(reinterpret_cast<void**>(&address_), bytes, 0)
          : kind == Kind::device ? cuMemAlloc(&address_, bytes)
          : kind == Kind::pooled ? cuMemAllocAsync(&address_, bytes, nullptr)
                                 : cuMemAllocManaged(&address_, bytes, CU_MEM_ATTACH_GLOBAL));
  }
  GpuMemory(const GpuMemory&) = delete;
  GpuMemory& operator=(const GpuMemory&) = delete;
  ~GpuMemory() override {  // NOLINT(bugprone-exception-escape)
    const OnGpu on(gpu_);
    kind_ == Kind::pinned ? cuMemFreeHost(start()) : cuMemFree(address_);
  }

  std::byte* start() const override { return reinterpret_cast<std::byte*>(address_); }
  // It may return before the data is there: the default stream has the rest of the work.
  void write(std::span<const std::byte> all) override {
    const OnGpu on(gpu_);
    check(cuMemcpy(address_, address_of(all.data()), all.size()));
  }
  std::vector<std::byte> read() const override {
    const OnGpu on(gpu_);
    std::vector<std::byte> all(bytes_);
    check(cuMemcpy(address_of(all.data()), address_, bytes_));
    return all;
  }

 private:
  int gpu_;
  size_t bytes_;
  Kind kind_;
  CUdeviceptr address_ = 0;
};

inline Relocate all_on(int gpu) {
  return [gpu](size_t bytes, uint64_t /*random*/) { return std::make_unique<GpuMemory>(gpu, bytes); };
}

// Each buffer is of any kind, the host's included, and now and then on another GPU.
inline Relocate anywhere(int gpu) {
  return [gpu](size_t bytes, uint64_t random) -> std::unique_ptr<Remote> {
    if (random % 4 == 3) return nullptr;
    return std::make_unique<GpuMemory>(gpu + (random / 4 % 8 == 0), bytes, static_cast<GpuMemory::Kind>(random % 4));
  };
}

// A stream whose work waits until it is let go, as if behind a long kernel.
class HeldStream {
 public:
  // With no flags, it holds up the default stream too.
  explicit HeldStream(int gpu, unsigned flags = CU_STREAM_NON_BLOCKING) : gpu_(gpu) {
    const OnGpu on(gpu_);
    void* flag = nullptr;
    check(cuMemHostAlloc(&flag, sizeof *flag_, 0));
    flag_ = new (flag) std::atomic<uint32_t>(0);
    check(cuStreamCreate(&stream_, flags));
    check(cuStreamWaitValue32(stream_, address_of(flag), 1, CU_STREAM_WAIT_VALUE_GEQ));
  }
  HeldStream(const HeldStream&) = delete;
  HeldStream& operator=(const HeldStream&) = delete;
  ~HeldStream() {  // NOLINT(bugprone-exception-escape)
    let_go();
    const OnGpu on(gpu_);
    cuStreamSynchronize(stream_);
    cuStreamDestroy(stream_);
    cuMemFreeHost(flag_);
  }

  CUstream get() const { return stream_; }
  void let_go() const { *flag_ = 1; }
  void copy(const GpuMemory& to, const GpuMemory& from, size_t bytes) const {
    const OnGpu on(gpu_);
    check(cuMemcpyAsync(address_of(to.start()), address_of(from.start()), bytes, stream_));
  }
  void finish() const {
    const OnGpu on(gpu_);
    check(cuStreamSynchronize(stream_));
  }

 private:
  int gpu_;
  CUstream stream_ = nullptr;
  std::atomic<uint32_t>* flag_ = nullptr;
};

}  // namespace support
