#include "python/extension/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include "python/extension/errors.h"

namespace tutti::pytorch {
namespace {

// What the heap declines is left to PyTorch.
class HeapAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = enabled ? tutti_heap_alloc(bytes) : nullptr;
    if (!data) data = c10::alloc_cpu(bytes);
    c10::profiledCPUMemoryReporter().New(data, bytes);
    return {data, data, release, at::Device(at::kCPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }

  // It is never taken out again, because PyTorch frees raw blocks through whichever allocator it has by then.
  std::atomic<bool> enabled{false};

 private:
  static void release(void* data) {
    if (!data) return;
    c10::profiledCPUMemoryReporter().Delete(data);
    if (!tutti_heap_free(data)) c10::free_cpu(data);
  }
};

}  // namespace

void use_heap(bool enabled) {
  static auto* const allocator = new HeapAllocator;  // tensors outlive static objects
  allocator->enabled = enabled;
  if (enabled) c10::SetCPUAllocator(allocator);
}

at::Tensor allocate(int64_t bytes) {
  void* data = nullptr;
  check(tutti_alloc(bytes, &data));
  return at::from_blob(data, {bytes}, tutti_free, at::TensorOptions(at::kByte));
}

}  // namespace tutti::pytorch
