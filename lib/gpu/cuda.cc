#include "lib/gpu/cuda.h"

#include <unistd.h>

#include <array>

#include "lib/base/error.h"

namespace tutti::core::cuda {
namespace {

// The handles below it are NULL and CU_STREAM_LEGACY.
constexpr uintptr_t kLastDefaultStream = 2;  // CU_STREAM_PER_THREAD

Gpu& gpu_of(const Api& api, Handle context);

class CudaGpu final : public Gpu {
 public:
  CudaGpu(const Api& api, Handle context, std::string name) : Gpu(std::move(name)), api_(api), context_(context) {
    for (Handle& stream : streams_) call("create a stream", api.create_stream, &stream, kNonBlocking);
  }

  void start_copy(Direction direction, void* to, const void* from, size_t bytes) override {
    call(direction == Direction::to_host ? "copy from the buffer" : "copy to the buffer", api_.start_copy,
         reinterpret_cast<Address>(to), reinterpret_cast<Address>(from), bytes, own_stream(direction));
  }

  void finish_copies(Direction direction) override {
    call("finish its copies", api_.finish_stream, own_stream(direction));
  }

  Gpu* other_owner_of(void* stream) override {
    Handle current = nullptr;
    if (reinterpret_cast<uintptr_t>(stream) > kLastDefaultStream) return nullptr;
    api_.check(api_.current_context(&current), name, "find the calling thread's context");
    return current && current != context_ ? &gpu_of(api_, current) : nullptr;
  }

 private:
  template <class Function, class... Arguments>
  void call(const char* action, Function function, Arguments... arguments) const {
    const InContext current(api_, context_, name);
    api_.check(function(arguments...), name, action);
  }

  std::byte* allocate_pinned(size_t bytes) override {
    void* memory = nullptr;
    call(text("pin ", size_text(bytes), " of host memory").c_str(), api_.allocate_pinned, &memory, bytes, kPortable);
    return static_cast<std::byte*>(memory);
  }

  void* own_stream(Direction direction) const override { return streams_.at(static_cast<size_t>(direction)); }

  Gpu& owner_of(void* stream) override {
    int capture = kNotCapturing;
    Handle context = nullptr;
    call("use the stream", api_.stream_capturing, stream, &capture);
    if (capture != kNotCapturing)
      fail(TUTTI_ERR_RESOURCE, name, " is capturing a graph on the stream, and a call of Tutti's cannot be captured");
    call("use the stream", api_.stream_context, stream, &context);
    return context == context_ ? *this : gpu_of(api_, context);
  }

  void* create_event() override {
    Handle event = nullptr;
    call("create an event", api_.create_event, &event, kDisableTiming);
    return event;
  }

  void record_event(void* event, void* stream) override { call("record an event", api_.record_event, event, stream); }

  bool query_event(void* event) override {
    const InContext current(api_, context_, name);
    const Result result = api_.query_event(event);
    if (result == kNotReady) return false;
    api_.check(result, name, "finish its work");
    return true;
  }

  const Api& api_;
  const Handle context_;
  std::array<Handle, 2> streams_{};  // by direction
};

// Never destroyed: at exit, the driver may be gone first.
struct Known {
  std::mutex mutex;
  std::map<unsigned long long, CudaGpu> gpus;  // by the context's id
  std::map<int, Handle> primary_contexts;      // by device
};

Known& known() {
  static auto* const all = new Known;
  return *all;
}

// A device that is reset keeps its context's handle, but loses its streams and pinned memory. The id tells.
Gpu& gpu_of(const Api& api, Handle context) {
  static const std::string unnamed = "a GPU";
  unsigned long long id = 0;
  api.check(api.context_id(context, &id), unnamed, "identify its context");
  const std::lock_guard lock(known().mutex);
  if (const auto found = known().gpus.find(id); found != known().gpus.end()) return found->second;
  const InContext current(api, context, unnamed);
  int device = 0;
  api.check(api.current_device(&device), unnamed, "identify itself");
  return known().gpus.try_emplace(id, api, context, api.describe(device)).first->second;
}

bool out_of_reach(const void* address) { return access(static_cast<const char*>(address), F_OK) && errno == EFAULT; }

}  // namespace

InContext::InContext(const Api& api, Handle context, const std::string& name) : api_(api) {
  api.check(api.push_context(context), name, "enter its context");
  api.exchange_capture_mode(&capture_mode_);
}

InContext::~InContext() {
  Handle popped = nullptr;
  api_.exchange_capture_mode(&capture_mode_);
  api_.pop_context(&popped);
}

Handle primary_context(const Api& api, int ordinal) {
  const std::lock_guard lock(known().mutex);
  Handle& context = known().primary_contexts[ordinal];
  if (context) return context;
  int device = 0;
  api.check(api.device(&device, ordinal), text("GPU ", ordinal), "be found");
  api.check(api.retain_primary(&context, device), api.describe(ordinal), "be opened");
  return context;
}

GpuPlace locate(const Api& api, const void* address, bool pinned_too) {
  Handle context = nullptr;
  int type = 0, managed = 0, ordinal = 0;
  std::array questions{kContextAttribute, kTypeAttribute, kManagedAttribute, kDeviceAttribute};
  std::array<void*, 4> answers{&context, &type, &managed, &ordinal};
  const Result result =
      api.pointer_attributes(questions.size(), questions.data(), answers.data(), reinterpret_cast<Address>(address));
  // A driver that has not started has no memory. One that a kernel has wrecked may answer nothing any more, and a call
  // on host memory must still work then.
  if (result >= kFirstFatalError && out_of_reach(address)) api.check(result, "the buffer's GPU", "be used");
  const bool on_host = type != kDeviceMemory && !managed;
  if (result != kSuccess || (on_host && (type != kHostMemory || !pinned_too || api.missing))) return {};
  api.check_age();
  // Memory from a pool, or that the program has mapped itself, belongs to no context.
  return {&gpu_of(api, context ? context : primary_context(api, ordinal)), on_host};
}

}  // namespace tutti::core::cuda
