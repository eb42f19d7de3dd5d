// The part of NVIDIA's driver API that Tutti uses, found at run time, so that building needs no CUDA.
// tests/gpu/declarations.cc checks every line against NVIDIA's own header.
#pragma once

#include <cstddef>
#include <string>

namespace tutti::core::cuda {

using Result = int;
using Address = unsigned long long;
using Handle = void*;  // of a context, a stream or an event

// clang-format off
// The name here, the name in cuda.h, and the value.
#define TUTTI_CUDA_CONSTANTS(X)                                       \
  X(kSuccess,          CUDA_SUCCESS,                          0)      \
  X(kNotReady,         CUDA_ERROR_NOT_READY,                  600)    \
  X(kFirstFatalError,  CUDA_ERROR_ILLEGAL_ADDRESS,            700)    \
  X(kContextAttribute, CU_POINTER_ATTRIBUTE_CONTEXT,          1)      \
  X(kTypeAttribute,    CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      2)      \
  X(kManagedAttribute, CU_POINTER_ATTRIBUTE_IS_MANAGED,       8)      \
  X(kDeviceAttribute,  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   9)      \
  X(kHostMemory,       CU_MEMORYTYPE_HOST,                    1)      \
  X(kDeviceMemory,     CU_MEMORYTYPE_DEVICE,                  2)      \
  X(kPortable,         CU_MEMHOSTALLOC_PORTABLE,              1)      \
  X(kNonBlocking,      CU_STREAM_NON_BLOCKING,                1)      \
  X(kDisableTiming,    CU_EVENT_DISABLE_TIMING,               2)      \
  X(kNotCapturing,     CU_STREAM_CAPTURE_STATUS_NONE,         0)      \
  X(kRelaxedCapture,   CU_STREAM_CAPTURE_MODE_RELAXED,        2)

// The name here, the driver's symbol, and the parameters. The last four serve only the tools.
#define TUTTI_CUDA_FUNCTIONS(X)                                                                     \
  X(pointer_attributes,    cuPointerGetAttributes,            unsigned, int*, void**, Address)      \
  X(error_name,            cuGetErrorName,                    Result, const char**)                 \
  X(error_text,            cuGetErrorString,                  Result, const char**)                 \
  X(device,                cuDeviceGet,                       int*, int)                            \
  X(device_name,           cuDeviceGetName,                   char*, int, int)                      \
  X(device_bus,            cuDeviceGetPCIBusId,               char*, int, int)                      \
  X(retain_primary,        cuDevicePrimaryCtxRetain,          Handle*, int)                         \
  X(context_id,            cuCtxGetId,                        Handle, unsigned long long*)          \
  X(current_context,       cuCtxGetCurrent,                   Handle*)                              \
  X(current_device,        cuCtxGetDevice,                    int*)                                 \
  X(push_context,          cuCtxPushCurrent_v2,               Handle)                               \
  X(pop_context,           cuCtxPopCurrent_v2,                Handle*)                              \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                                 \
  X(allocate_pinned,       cuMemHostAlloc,                    void**, size_t, unsigned)             \
  X(start_copy,            cuMemcpyAsync,                     Address, Address, size_t, Handle)     \
  X(create_stream,         cuStreamCreate,                    Handle*, unsigned)                    \
  X(finish_stream,         cuStreamSynchronize,               Handle)                               \
  X(stream_context,        cuStreamGetCtx,                    Handle, Handle*)                      \
  X(stream_capturing,      cuStreamIsCapturing,               Handle, int*)                         \
  X(create_event,          cuEventCreate,                     Handle*, unsigned)                    \
  X(record_event,          cuEventRecord,                     Handle, Handle)                       \
  X(query_event,           cuEventQuery,                      Handle)                               \
  X(init,                  cuInit,                            unsigned)                             \
  X(device_count,          cuDeviceGetCount,                  int*)                                 \
  X(allocate,              cuMemAlloc_v2,                     Address*, size_t)                     \
  X(free,                  cuMemFree_v2,                      Address)
// clang-format on

#define TUTTI_CUDA_CONSTANT(name, theirs, value) inline constexpr int name = value;
TUTTI_CUDA_CONSTANTS(TUTTI_CUDA_CONSTANT)

struct Api {
  explicit Api(void* library);

  // Throws "<who> cannot <action>: <the driver's words>", unless it is a success.
  void check(Result result, const std::string& who, const char* action) const;
  // Throws if the driver is too old to have every function.
  void check_age() const;
  int count_devices() const;
  std::string bus(int ordinal) const;       // "0000:3b:00.0"
  std::string describe(int ordinal) const;  // "GPU 0 (NVIDIA H100, 0000:3b:00.0)"

#define TUTTI_CUDA_POINTER(name, symbol, ...) Result (*name)(__VA_ARGS__) = nullptr;
  TUTTI_CUDA_FUNCTIONS(TUTTI_CUDA_POINTER)
  const char* missing = nullptr;
};

// Whether the machine has a device that the driver could serve.
bool present();
// The driver if the process has loaded it, which it then keeps; or null.
const Api* loaded_driver();
// For the tools: loads and initialises it. Throws if there is none, or no GPU.
const Api& load_driver();

}  // namespace tutti::core::cuda
