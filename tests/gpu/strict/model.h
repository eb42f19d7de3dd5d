// A strict stand-in for libcuda.so.1, after NVIDIA's documentation of the driver API, with four devices.
//
// Device memory faults when the CPU touches it. Work advances only while somebody asks about it, in stream order and at
// a random pace. A copy spoils its destination when it begins, and fills it when it ends. Whatever the documentation
// leaves undefined, or allows only at the price of a hidden wait, aborts the process with the reason.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
#include "tests/gpu/strict/control.h"
#pragma GCC visibility pop

namespace strict_cuda {

// So much of a stream's work.
struct Point {
  const CUstream_st* stream = nullptr;
  uint64_t count = 0;
  bool reached() const;
};

struct Work {
  std::byte* to = nullptr;  // where the stand-in keeps the bytes
  const std::byte* from = nullptr;
  size_t bytes = 0;
  std::vector<std::byte> staged{};  // the source, as it was at the beginning
  std::vector<Point> after{};
  std::function<bool()> condition{};
  int delay = -1;  // in ticks, once it has begun
};

struct Allocation {
  enum class Kind { device, pooled, managed, pinned, portable } kind;
  CUctx_st* context;
  size_t bytes;
  std::byte* contents;
  bool on_host() const { return kind >= Kind::pinned; }
};

struct Fault {
  std::string function;
  int after;
  CUresult error;
};

}  // namespace strict_cuda

struct CUstream_st {
  CUctx_st* context;
  bool blocking;  // it and the legacy default stream wait for each other
  bool capturing = false;
  std::deque<strict_cuda::Work> queue{};
  uint64_t finished = 0;

  strict_cuda::Point tail() const { return {this, finished + queue.size()}; }
};

struct CUevent_st {
  CUctx_st* context;
  strict_cuda::Point point{};
};

// The primary context of a device.
struct CUctx_st {
  int device = 0;
  unsigned long long id = 0;  // 0 until it is retained
  CUresult wreck = CUDA_SUCCESS;
  std::vector<strict_cuda::Fault> faults;
  CUstream_st* legacy = nullptr;
  size_t pinned_bytes = 0, copies = 0, turns = 0;
  bool last_to_device = false;
};

namespace strict_cuda {

struct Driver {
  std::mutex mutex;
  bool started = false;
  unsigned long long last_id = 0;
  std::array<CUctx_st, 4> contexts;
  std::map<CUdeviceptr, Allocation> memory;
  // Those that are alive. None is ever freed, so that no handle is used twice.
  std::vector<CUstream_st*> streams;
  std::map<CUevent_st*, bool> events;
  std::minstd_rand random;  // NOLINT(cert-msc*)
};
Driver& driver();

[[noreturn]] void violation(const char* function, const std::string& what);

// One call of a function that needs a current context. It holds the lock.
struct Call {
  explicit Call(const char* function);
  void require(bool condition, const char* otherwise) const;
  // It must be alive, and belong to the current context.
  CUstream_st& stream(CUstream handle) const;

  const char* function;
  std::unique_lock<std::mutex> lock{driver().mutex};
  CUctx_st* context;
  CUresult error = CUDA_SUCCESS;  // that the call must give
};

// All of these need the lock.
CUstream_st* make_stream(CUctx_st& context, bool blocking);
void enqueue(CUstream_st& stream, Work work);
void finish(Call& call, Point point);
void release_memory(const CUctx_st& context);

}  // namespace strict_cuda
