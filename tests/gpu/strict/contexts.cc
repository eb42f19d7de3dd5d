// Devices, contexts and errors.
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "tests/gpu/strict/model.h"

using namespace strict_cuda;

namespace {

thread_local std::vector<CUctx_st*> stack;

template <class Body>
CUresult on_device(CUdevice device, Body body) {
  const std::lock_guard lock(driver().mutex);
  if (!driver().started) return CUDA_ERROR_NOT_INITIALIZED;
  if (static_cast<size_t>(device) >= driver().contexts.size()) return CUDA_ERROR_INVALID_DEVICE;
  body(driver().contexts.at(device));
  return CUDA_SUCCESS;
}

void open(CUctx_st& context, int device) {
  context = {};
  context.device = device;
  context.id = ++driver().last_id;
  context.legacy = make_stream(context, true);
}

CUctx_st& known(const char* function, CUcontext handle) {
  for (CUctx_st& context : driver().contexts)
    if (&context == handle && context.id) return context;
  violation(function, "that is not a context");
}

struct Wording {
  const char *name, *text;
};

CUresult word(CUresult error, const char* Wording::*which, const char** result) {
  static const std::map<CUresult, Wording> all{
      {CUDA_ERROR_OUT_OF_MEMORY, {"CUDA_ERROR_OUT_OF_MEMORY", "out of memory"}},
      {CUDA_ERROR_NO_DEVICE, {"CUDA_ERROR_NO_DEVICE", "there is no device"}},
      {CUDA_ERROR_ILLEGAL_ADDRESS, {"CUDA_ERROR_ILLEGAL_ADDRESS", "a kernel used an illegal address"}}};
  const auto found = all.find(error);
  *result = found == all.end() ? nullptr : found->second.*which;
  return *result ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

Driver& strict_cuda::driver() {
  static auto* const one = new Driver;
  return *one;
}

void strict_cuda::violation(const char* function, const std::string& what) {
  std::fprintf(stderr, "strict CUDA: %s: %s\n", function, what.c_str());
  std::abort();
}

Call::Call(const char* function) : function(function), context(stack.empty() ? nullptr : stack.back()) {
  require(context != nullptr, "the thread has no current context");
  std::erase_if(context->faults, [&](Fault& fault) {
    const bool due = fault.function == function && fault.after-- == 0;
    if (due) error = fault.error;
    return due;
  });
  if (error >= CUDA_ERROR_ILLEGAL_ADDRESS) context->wreck = error;
  if (context->wreck) error = context->wreck;
}

void Call::require(bool condition, const char* otherwise) const {
  if (!condition) violation(function, otherwise);
}

void strict_cuda_fail(int device, const char* function, int after, CUresult error) {
  on_device(device, [&](CUctx_st& context) { context.faults.push_back({function, after, error}); });
}

size_t strict_cuda_pinned_bytes(int device) { return driver().contexts.at(device).pinned_bytes; }
size_t strict_cuda_copies(int device) { return driver().contexts.at(device).copies; }
size_t strict_cuda_turns(int device) { return driver().contexts.at(device).turns; }

CUresult cuGetErrorName(CUresult error, const char** name) { return word(error, &Wording::name, name); }
CUresult cuGetErrorString(CUresult error, const char** text) { return word(error, &Wording::text, text); }

CUresult cuInit(unsigned flags) {
  if (flags) violation(__func__, "the flags must be 0");
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"); visible && !*visible) return CUDA_ERROR_NO_DEVICE;
  const std::lock_guard lock(driver().mutex);
  driver().started = true;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return on_device(0, [&](CUctx_st&) { *count = driver().contexts.size(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return on_device(ordinal, [&](CUctx_st&) { *device = ordinal; });
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  return on_device(device, [&](CUctx_st&) { std::snprintf(name, room, "Strict stand-in"); });
}

CUresult cuDeviceGetPCIBusId(char* id, int room, CUdevice device) {
  return on_device(device, [&](CUctx_st&) { std::snprintf(id, room, "0000:%02X:00.0", 0xFA + device); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* result, CUdevice device) {
  return on_device(device, [&](CUctx_st& context) {
    if (!context.id) open(context, device);
    *result = &context;
  });
}

// The handle stays, and all that was made in the context goes.
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return on_device(device, [&](CUctx_st& context) {
    std::erase_if(driver().streams, [&](const CUstream_st* stream) { return stream->context == &context; });
    for (auto& [event, alive] : driver().events) alive &= event->context != &context;
    release_memory(context);
    open(context, device);
  });
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  const std::lock_guard lock(driver().mutex);
  *id = known(__func__, context).id;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  const std::lock_guard lock(driver().mutex);
  stack.push_back(&known(__func__, context));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (stack.empty()) violation(__func__, "the thread has no current context");
  if (context) *context = stack.back();
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = stack.empty() ? nullptr : stack.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  const Call call(__func__);
  *device = call.context->device;
  return call.error;
}
