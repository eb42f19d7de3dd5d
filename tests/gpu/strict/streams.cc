// Streams and events, and the pace at which their work is done.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <utility>

#include "tests/gpu/strict/model.h"

using namespace strict_cuda;

namespace {

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void try_to_begin(Work& work) {
  if (!std::ranges::all_of(work.after, &Point::reached) || (work.condition && !work.condition())) return;
  if (work.from) work.staged.assign(work.from, work.from + work.bytes);
  if (work.bytes) std::memset(work.to, 0xee, work.bytes);
  const bool slow = driver().random() % 16 == 0;
  work.delay = static_cast<int>(driver().random() % (slow ? 100 : 4));
}

void end(const Work& work) {
  if (work.from && std::memcmp(work.from, work.staged.data(), work.bytes) != 0)
    violation("a copy", "its source was changed before it ended");
  std::ranges::copy(work.staged, work.to);
}

void tick() {
  for (CUstream_st* stream : driver().streams) {
    if (stream->queue.empty() || stream->context->wreck) continue;
    Work& work = stream->queue.front();
    if (work.delay < 0) {
      try_to_begin(work);
    } else if (work.delay-- == 0) {
      end(work);
      stream->queue.pop_front();
      ++stream->finished;
    }
  }
}

CUevent_st& event_of(const Call& call, CUevent handle) {
  const auto found = driver().events.find(handle);
  call.require(found != driver().events.end() && found->second, "that is not an event, or not any more");
  call.require(handle->context == call.context, "the event belongs to another context");
  return *handle;
}

void spare_captures(const Call& call) {
  const bool capturing = std::ranges::any_of(driver().streams, &CUstream_st::capturing);
  call.require(!capturing || capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED, "it would spoil the capture of a graph");
}

bool is_default(CUstream handle) { return !handle || handle == CU_STREAM_LEGACY; }

CUstream_st& any_stream(const Call& call, CUstream handle) {
  if (is_default(handle)) return *call.context->legacy;
  call.require(std::ranges::count(driver().streams, handle), "that is not a stream, or not any more");
  return *handle;
}

}  // namespace

bool Point::reached() const { return !stream || stream->finished >= count; }

CUstream_st& Call::stream(CUstream handle) const {
  CUstream_st& found = any_stream(*this, handle);
  require(found.context == context, "the stream belongs to another context");
  require(!found.capturing, "the stream is being captured");
  return found;
}

CUstream_st* strict_cuda::make_stream(CUctx_st& context, bool blocking) {
  static auto* const ever = new std::deque<CUstream_st>;
  return driver().streams.emplace_back(&ever->emplace_back(CUstream_st{&context, blocking}));
}

void strict_cuda::enqueue(CUstream_st& stream, Work work) {
  const CUstream_st* legacy = stream.context->legacy;
  for (const CUstream_st* other : driver().streams)
    if (other->context == stream.context && other->blocking && stream.blocking &&
        (other == legacy) != (&stream == legacy))
      work.after.push_back(other->tail());
  stream.queue.push_back(std::move(work));
  if (stream.queue.size() == 1) try_to_begin(stream.queue.front());
}

void strict_cuda::finish(Call& call, Point point) {
  spare_captures(call);
  for (unsigned ticks = 1; !point.reached() && !call.context->wreck; ++ticks) {
    tick();
    if (ticks % 256) continue;
    call.lock.unlock();
    std::this_thread::yield();
    call.lock.lock();
  }
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  const Call call(__func__);
  if (!call.error) *stream = make_stream(*call.context, !(flags & CU_STREAM_NON_BLOCKING));
  return call.error;
}

CUresult cuStreamDestroy(CUstream stream) {
  Call call("cuStreamDestroy");
  finish(call, call.stream(stream).tail());
  std::erase(driver().streams, stream);
  return call.error;
}

CUresult cuStreamSynchronize(CUstream stream) {
  Call call(__func__);
  if (!call.error) finish(call, call.stream(stream).tail());
  return call.error;
}

CUresult cuCtxSynchronize() {
  Call call(__func__);
  for (const CUstream_st* stream : std::vector(driver().streams))
    if (stream->context == call.context) finish(call, stream->tail());
  return call.error;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  const Call call(__func__);
  *context = any_stream(call, stream).context;
  return call.error;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned /*flags*/) {
  const Call call("cuStreamWaitValue32");
  const auto reached = [=] { return std::atomic_ref(*reinterpret_cast<cuuint32_t*>(address)).load() >= value; };
  if (!call.error) enqueue(call.stream(stream), {.condition = reached});
  return call.error;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  const Call call("cuStreamBeginCapture");
  call.stream(stream).capturing = true;
  return call.error;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const Call call(__func__);
  call.require(std::exchange(any_stream(call, stream).capturing, false), "the stream is not being captured");
  *graph = nullptr;
  return call.error;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const Call call(__func__);
  *status = any_stream(call, stream).capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return call.error;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  const Call call(__func__);
  if (!call.error) driver().events[*event = new CUevent_st{call.context}] = true;
  return call.error;
}

// In the legacy stream, an event also waits for the blocking streams, so it is work of its own.
CUresult cuEventRecord(CUevent event, CUstream handle) {
  const Call call(__func__);
  if (call.error) return call.error;
  CUstream_st& stream = call.stream(handle);
  if (stream.blocking) enqueue(stream, {});
  event_of(call, event).point = stream.tail();
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  const Call call(__func__);
  if (!call.error) enqueue(call.stream(stream), {.after = {event_of(call, event).point}});
  return call.error;
}

CUresult cuEventQuery(CUevent event) {
  const Call call(__func__);
  if (call.error) return call.error;
  spare_captures(call);
  if (event_of(call, event).point.reached()) return CUDA_SUCCESS;
  tick();
  return CUDA_ERROR_NOT_READY;
}
