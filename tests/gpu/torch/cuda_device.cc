// Gives a PyTorch that was built without CUDA just enough of a "cuda" device to test the backend: memory, copies,
// streams and events, all from the driver. It is loaded under the name of PyTorch's own libtorch_cuda.so.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/as_strided_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include "tests/gpu/memory.h"

using support::address_of;
using support::check;
using support::OnGpu;

namespace {

const c10::Device kGpu(c10::kCUDA, 0);
thread_local c10::StreamId current_id = 0;  // a CUstream

CUstream native(c10::StreamId id) { return reinterpret_cast<CUstream>(id); }
c10::Stream stream_of(c10::StreamId id) { return c10::Stream(c10::Stream::UNSAFE, kGpu, id); }

template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  const OnGpu on(0);
  check(function(arguments...));
}

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device exchangeDevice(c10::Device /*device*/) const override { return kGpu; }
  c10::Device getDevice() const override { return kGpu; }
  c10::Stream getStream(c10::Device /*device*/) const noexcept override { return stream_of(current_id); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override {
    return stream_of(std::exchange(current_id, stream.id()));
  }
  c10::Stream getStreamFromGlobalPool(c10::Device /*device*/, bool /*urgent*/) const override {
    CUstream stream = nullptr;
    call(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream_of(reinterpret_cast<c10::StreamId>(stream));
  }
  void synchronizeStream(const c10::Stream& stream) const override { call(cuStreamSynchronize, native(stream.id())); }
  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    if (!*event) call(cuEventCreate, reinterpret_cast<CUevent*>(event), 0);
    call(cuEventRecord, static_cast<CUevent>(*event), native(stream.id()));
  }
  void block(void* event, const c10::Stream& stream) const override {
    call(cuStreamWaitEvent, native(stream.id()), static_cast<CUevent>(event), 0);
  }
};

// As with PyTorch's, memory may be freed while its own stream still uses it, and no other.
struct Allocator final : c10::Allocator {
  struct Block {
    CUdeviceptr address = 0;
    CUstream stream = native(current_id);
  };
  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    call(cuStreamSynchronize, block->stream);
    call(cuMemFree, block->address);
  }
  c10::DataPtr allocate(size_t bytes) override {
    auto* block = new Block;
    call(cuMemAlloc, &block->address, std::max<size_t>(bytes, 1));
    return {reinterpret_cast<void*>(block->address), block, release, kGpu};
  }
  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override { TORCH_CHECK(false); }
} allocator;

using std::optional;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::CUDA);

at::Tensor empty(at::IntArrayRef sizes, optional<at::ScalarType> type, optional<at::Layout> /*layout*/,
                 optional<at::Device> /*device*/, optional<bool> /*pinned*/, optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, kKeys, c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, optional<at::ScalarType> type,
                         optional<at::Layout> /*layout*/, optional<at::Device> /*device*/, optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, kKeys, c10::dtype_or_default(type));
}

// Within the device, it is only given to the stream.
at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool /*non_blocking*/) {
  TORCH_CHECK(to.sizes() == from.sizes() && to.dtype() == from.dtype());
  if (!to.is_contiguous() || !from.is_contiguous()) {
    for (int64_t row = 0; row < to.size(0); ++row) to[row].copy_(from[row]);
  } else if (to.is_cuda() && from.is_cuda()) {
    call(cuMemcpyAsync, address_of(to.data_ptr()), address_of(from.data_ptr()), to.nbytes(), native(current_id));
  } else {
    call(cuStreamSynchronize, native(current_id));
    call(cuMemcpy, address_of(to.data_ptr()), address_of(from.data_ptr()), to.nbytes());
    call(cuStreamSynchronize, nullptr);
  }
  return to;
}

at::Tensor upload(const at::Tensor& host) {
  return at::Tensor(at::detail::empty_generic(host.sizes(), &allocator, kKeys, host.scalar_type(), {})).copy_(host);
}

support::HeldStream* held = nullptr;

}  // namespace

C10_REGISTER_GUARD_IMPL(CUDA, Guard);

TORCH_LIBRARY_IMPL(aten, CUDA, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("copy_", copy);
}

TORCH_LIBRARY(stand_in, library) {
  library.def("upload", upload);
  library.def("hold", [] { current_id = reinterpret_cast<c10::StreamId>((held = new support::HeldStream(0))->get()); });
  library.def("let_go", [] { held->let_go(), current_id = 0; });
}

extern "C" int32_t aoti_torch_get_current_cuda_stream(int32_t /*device*/, void** stream) {
  *stream = native(current_id);
  return 0;
}
