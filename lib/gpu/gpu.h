// A GPU as Tutti needs it, whoever made it: copies to and from pinned host memory, and markers that say when they, or
// the program's own work, have finished. A vendor implements the virtual functions.
//
// A Gpu lasts as long as the process, and is thread-safe. What fails throws TUTTI_ERR_RESOURCE, and names the device.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace tutti::core {

class Gpu {
 public:
  // Copies in one direction run in order, and never wait for the program's work.
  enum class Direction { to_host, to_device };

  struct GiveBack {
    Gpu* gpu;
    size_t bytes;  // of pinned memory
    void operator()(void* event) const noexcept;
    void operator()(std::byte* pinned) const noexcept;
  };
  using Marker = std::unique_ptr<void, GiveBack>;
  using Pinned = std::unique_ptr<std::byte[], GiveBack>;

  explicit Gpu(std::string name) : name(std::move(name)) {}
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  // Any GPU can copy to and from it. It is kept for later calls, because freeing it would wait for the program's work.
  Pinned borrow(size_t bytes);
  size_t lent() const { return lent_.load(std::memory_order_relaxed); }

  virtual void start_copy(Direction direction, void* to, const void* from, size_t bytes) = 0;
  virtual void finish_copies(Direction direction) = 0;

  // Marks the copies that have been started, or the work that a stream of the program has been given.
  Marker mark(Direction direction) { return record(own_stream(direction)); }
  Marker mark(void* stream) { return owner_of(stream).record(stream); }
  // If `stream` names a default stream, and the calling thread is using another GPU than this: that one. Else null.
  virtual Gpu* other_owner_of(void* stream) = 0;
  // Once it is reached, the marker is cleared. One that is clear counts as reached.
  static bool reached(Marker& marker);

  const std::string name;  // "GPU 0 (NVIDIA H100, 0000:3b:00.0)"

 private:
  Marker record(void* stream);

  virtual std::byte* allocate_pinned(size_t bytes) = 0;
  virtual void* own_stream(Direction direction) const = 0;
  // A default stream is this GPU's. Throws for a stream whose work cannot be waited for.
  virtual Gpu& owner_of(void* stream) = 0;
  virtual void* create_event() = 0;
  virtual void record_event(void* event, void* stream) = 0;
  virtual bool query_event(void* event) = 0;

  std::mutex mutex_;
  std::vector<void*> spare_events_;
  size_t events_ = 0;
  std::map<size_t, std::vector<std::byte*>> spare_pinned_;  // by size
  size_t pinned_blocks_ = 0;
  std::atomic<size_t> lent_{0};
};

struct GpuPlace {
  Gpu* gpu = nullptr;
  bool on_host = false;  // and pinned, so that the GPU's copies may be under way
};

// Copies to or from a GPU, or between two, and waits for it. A null GPU stands for the host.
void copy_now(Gpu* to_gpu, std::byte* to, Gpu* from_gpu, const std::byte* from, size_t bytes);

}  // namespace tutti::core
