// Stands in for those of a call's buffers that are on a GPU: a ring of pinned memory for each range, on which the steps
// run as they would on ordinary memory. Blocks are fetched ahead of the first step and stored behind the last, in
// batches, so the copy from the GPU, the network and the copy back overlap. It can be used for one call after another.
#pragma once

#include "lib/engine/schedule/touched_ranges.h"
#include "lib/gpu/buffer.h"

namespace tutti::core {

class GpuStaging {
 public:
  using Bases = std::array<std::byte*, 2>;  // the input and the output

  // A call pins at most this much, unless two of its blocks need more.
  static constexpr size_t kMostBytes = 16 << 20;
  // While a GPU's calls hold this much, others get only their two blocks.
  static constexpr size_t kPlenty = 256 << 20;

  // `schedule` outlives it.
  GpuStaging(const Schedule& schedule, Bases bases);

  // The output goes to `result`, if that is not null.
  void start(Bases bases, std::array<GpuBuffer, 2> buffers, std::byte* result);
  // Given how many blocks have passed the last step. True if it moved.
  bool advance(uint32_t retired);
  // How many blocks may have entered the first step.
  uint32_t fetched() const { return std::min(fetches_.finished * batch_, schedule_.blocks); }
  bool finished() const { return pinned_ && stores_.finished == batches_; }
  // The GPU whose work it waits for, or null. Nothing tells when that ends, so advance() must be called until then.
  const Gpu* awaited() const;
  // Of a block that has been fetched and not retired. Null if it is not staged.
  std::byte* address(const Local& local, uint32_t block) const;

  // After the call, whether or not it has finished: no copy touches the buffers any more.
  void stop() noexcept;

 private:
  static constexpr uint32_t kMostBatches = 8;  // in the ring

  // The copies in one direction, counted in batches.
  struct Queue {
    bool collect();
    bool busy() const { return finished < started; }

    Gpu::Direction direction;
    Gpu* gpu = nullptr;  // null if there is nothing to copy
    uint32_t started = 0, finished = 0;
    std::array<Gpu::Marker, kMostBatches> markers{};
  };

  bool staged(const TouchedRanges::TouchedRange& range) const { return gpus_[range.side] != nullptr; }
  size_t lay_out();
  void make_ring();
  void start_batch(Queue& queue);

  const Schedule& schedule_;
  const TouchedRanges ranges_;
  std::vector<size_t> homes_;  // by range, in the pinned memory

  std::array<GpuBuffer, 2> buffers_;
  std::array<Gpu*, 2> gpus_{};  // by side
  Bases sides_{};
  std::byte* result_ = nullptr;  // where the output goes
  Gpu::Pinned pinned_;           // once the buffers are ready
  uint32_t batch_ = 1;           // blocks
  uint32_t ring_ = 1;            // batches
  uint32_t batches_ = 0;         // in the call
  Queue fetches_{Gpu::Direction::to_host}, stores_{Gpu::Direction::to_device};
};

}  // namespace tutti::core
