// Consecutive integers, on a GPU or on the host.
#pragma once

#include <cstring>

#include "tests/gpu/memory.h"

namespace support {

inline std::vector<int> numbers(size_t count, int first, int step = 1) {
  std::vector<int> all(count);
  for (size_t index = 0; index < count; ++index) all[index] = first + step * static_cast<int>(index);
  return all;
}

class Numbers {
 public:
  static constexpr int kHost = -1;

  // They are there when this returns.
  Numbers(int gpu, size_t count, int first) : host_(numbers(count, first)) {
    if (gpu == kHost) return;
    memory_ = std::make_unique<GpuMemory>(gpu, bytes());
    memory_->write(std::as_bytes(std::span(host_)));
    memory_->read();
  }

  void* data() { return memory_ ? static_cast<void*>(memory_->start()) : host_.data(); }
  size_t bytes() const { return host_.size() * sizeof(int); }
  const GpuMemory& memory() const { return *memory_; }
  std::vector<int> read() {
    if (memory_) std::memcpy(host_.data(), memory_->read().data(), bytes());
    return host_;
  }

 private:
  std::vector<int> host_;
  std::unique_ptr<GpuMemory> memory_;
};

}  // namespace support
