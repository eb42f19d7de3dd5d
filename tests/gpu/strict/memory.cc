// Memory of every kind, and copies.
#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "tests/gpu/strict/model.h"

using namespace strict_cuda;
using Kind = Allocation::Kind;

namespace {

constexpr size_t kDeviceBytes = size_t{1} << 30;

std::byte* map(size_t bytes, int protection) {
  void* memory = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) violation("mmap", "the stand-in itself is out of memory");
  return static_cast<std::byte*>(memory);
}

// The contents of device memory lie elsewhere than at its address.
CUresult allocate(const Call& call, Kind kind, size_t bytes, CUdeviceptr& address) {
  if (call.error) return call.error;
  if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > kDeviceBytes) return CUDA_ERROR_OUT_OF_MEMORY;
  const Allocation allocation{kind, call.context, bytes, map(bytes, PROT_READ | PROT_WRITE)};
  address = reinterpret_cast<CUdeviceptr>(kind >= Kind::managed ? allocation.contents : map(bytes, PROT_NONE));
  driver().memory.emplace(address, allocation);
  if (allocation.on_host()) call.context->pinned_bytes += bytes;
  return CUDA_SUCCESS;
}

void unmap(CUdeviceptr address, const Allocation& allocation) {
  munmap(allocation.contents, allocation.bytes);
  if (allocation.kind < Kind::managed) munmap(reinterpret_cast<void*>(address), allocation.bytes);
}

CUresult release(Call call, CUdeviceptr address, bool on_host) {
  finish(call, call.context->legacy->tail());
  const auto found = driver().memory.find(address);
  call.require(found != driver().memory.end() && found->second.on_host() == on_host, "that was not allocated so");
  const Allocation& allocation = found->second;
  const auto inside = [&](const std::byte* at) {
    return at >= allocation.contents && at < allocation.contents + allocation.bytes;
  };
  for (const CUstream_st* stream : driver().streams)
    for (const Work& work : stream->queue)
      call.require(stream->context->wreck || !(inside(work.to) || inside(work.from)), "a copy still uses the memory");
  unmap(address, allocation);
  driver().memory.erase(found);
  return call.error;
}

// An address, as the driver sees it.
struct Place {
  explicit Place(CUdeviceptr address) : contents(reinterpret_cast<std::byte*>(address)) {
    auto after = driver().memory.upper_bound(address);
    if (after == driver().memory.begin()) return;
    const auto& [start, before] = *--after;
    if (address - start >= before.bytes) return;
    allocation = &before;
    contents = before.contents + (address - start);
    room = before.bytes - (address - start);
  }
  bool on_device() const { return allocation && !allocation->on_host(); }

  const Allocation* allocation = nullptr;  // null if it is pageable
  std::byte* contents;
  size_t room = SIZE_MAX;
};

Work plan_copy(const Call& call, const Place& to, const Place& from, size_t bytes) {
  for (const Place& place : {to, from}) {
    call.require(bytes <= place.room, "it goes beyond an allocation");
    call.require(
        !place.allocation || place.allocation->context == call.context || place.allocation->kind == Kind::portable,
        "the memory belongs to another context");
  }
  call.require(to.on_device() || from.on_device(), "neither end is on a device");
  return {to.contents, from.contents, bytes};
}

CUresult answer(CUpointer_attribute question, const Allocation* allocation, void* result) {
  const auto give = [&](auto value) { return *static_cast<decltype(value)*>(result) = value, CUDA_SUCCESS; };
  switch (question) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(allocation && allocation->kind != Kind::pooled ? allocation->context : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(!allocation ? 0 : allocation->on_host() ? int{CU_MEMORYTYPE_HOST} : int{CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(int{allocation && allocation->kind == Kind::managed});
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(allocation ? allocation->context->device : int{CU_DEVICE_INVALID});
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace

void strict_cuda::release_memory(const CUctx_st& context) {
  std::erase_if(driver().memory, [&](const auto& entry) {
    if (entry.second.context == &context) unmap(entry.first, entry.second);
    return entry.second.context == &context;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return allocate(Call("cuMemAlloc"), Kind::device, bytes, *address);
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream /*stream*/) {
  return allocate(Call(__func__), Kind::pooled, bytes, *address);
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned /*flags*/) {
  return allocate(Call(__func__), Kind::managed, bytes, *address);
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  CUdeviceptr address = 0;
  const CUresult result =
      allocate(Call(__func__), flags & CU_MEMHOSTALLOC_PORTABLE ? Kind::portable : Kind::pinned, bytes, address);
  *memory = reinterpret_cast<void*>(address);
  return result;
}

CUresult cuMemFree(CUdeviceptr address) { return release(Call("cuMemFree"), address, false); }
CUresult cuMemFreeHost(void* memory) { return release(Call(__func__), reinterpret_cast<CUdeviceptr>(memory), true); }

// Any call may give the error of earlier work.
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* questions, void** results, CUdeviceptr address) {
  const std::lock_guard lock(driver().mutex);
  if (!driver().started) return CUDA_ERROR_NOT_INITIALIZED;
  const Allocation* allocation = Place(address).allocation;
  for (const CUctx_st& context : driver().contexts)
    if (context.wreck && (!allocation || allocation->context == &context)) return context.wreck;
  for (unsigned index = 0; index < count; ++index)
    if (const CUresult error = answer(questions[index], allocation, results[index])) return error;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  const Call call(__func__);
  if (call.error) return call.error;
  call.require(Place(to).allocation && Place(from).allocation, "the host memory is not pinned");
  enqueue(call.stream(stream), plan_copy(call, Place(to), Place(from), bytes));
  ++call.context->copies;
  const bool to_device = Place(to).on_device();
  call.context->turns += std::exchange(call.context->last_to_device, to_device) != to_device;
  return CUDA_SUCCESS;
}

// From pageable memory, it returns once the driver has the data, which reaches the device later.
CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  Call call(__func__);
  if (call.error) return call.error;
  Work work = plan_copy(call, Place(to), Place(from), bytes);
  const bool pageable = !Place(from).allocation;
  if (pageable) {
    work.staged.assign(work.from, work.from + bytes);
    work.from = nullptr;
  }
  enqueue(*call.context->legacy, std::move(work));
  if (!pageable) finish(call, call.context->legacy->tail());
  return call.context->wreck;
}
