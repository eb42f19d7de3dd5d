// Runs a schedule on the caller's buffers: each step once for each block, with several blocks in flight. It can be used
// for one call after another. This is the warm path: it allocates nothing, and calls only transfers and kernels.
#pragma once

#include "lib/engine/execute/gpu_staging.h"
#include "lib/engine/execute/scratch.h"
#include "lib/engine/execute/trace.h"
#include "lib/engine/schedule/schedule.h"
#include "lib/engine/transfer/session.h"

namespace tutti::core {

class Execution {
 public:
  enum class Outcome : uint8_t { blocked, moved, finished };

  // `trace` may be null.
  Execution(const Schedule& schedule, const Network& network, ScratchPool& scratch, Trace* trace);

  const Schedule& schedule() const { return schedule_; }
  Session& session() { return session_; }
  const Session& session() const { return session_; }

  // `result`, unless null, is where the output is moved at the end.
  void aim(const void* in, void* out, void* result = nullptr) {
    bases_[0] = static_cast<std::byte*>(const_cast<void*>(in));
    bases_[1] = static_cast<std::byte*>(out);
    result_ = result;
  }
  // A schedule serves all the user's ops of one sort.
  void use(const UserOp& op) { reducer_.rebind(op); }
  void use(const FloatMode& mode) { float_mode_ = mode; }
  void start(MatchContext& matching, CallId id) {
    session_.start(matching, id);
    begun_ = false;
  }

  // After aim(). A call with a buffer on a GPU runs on a staged copy of that, and one on pinned memory begins late.
  std::span<std::byte> buffer(int which) const { return {bases_[which], schedule_.all_bytes[which]}; }
  void stage_gpu_buffers(std::array<GpuBuffer, 2> buffers);
  const Gpu* awaited_gpu() const { return staging_ ? staging_->awaited() : pinned_[pinned_[0].plain()].awaited(); }

  // Whether a call is short enough to be worth try_at_once(), and needs no link to be made.
  bool quick() const { return quick_; }
  // Right after start(): true if the call has finished. `patient` lets it spin briefly for a message, which suits a
  // caller that would wait anyway.
  bool try_at_once(bool patient);
  // Does a bounded amount of work. If that leaves it blocked, `task` is woken when it may be able to go on.
  Outcome advance(Task& task);

  // For a call that has failed, once its session has been stopped and no peer can touch its buffers.
  void abandon() noexcept;

 private:
  // A step with the ends of its transfers.
  struct BoundStep {
    const ScheduleStep& step;
    StepForm form;
    bool remote_first;
    size_t bytes;  // of the last block
    std::span<Receive> receives;
    std::span<Send> sends;
    Local local;                // its first source that is not remote
    mutable uint32_t done = 0;  // blocks, in a bulk call
  };

  const BoundStep* end_step() const { return std::to_address(steps_.end()); }
  std::function<void()> pinning();
  // kBulk is false where every transfer is one eager block.
  template <bool kBulk>
  void begin();
  template <StepForm kForm>
  bool try_step(const BoundStep& bound, uint32_t block, unsigned spins);
  template <StepForm kForm>
  std::byte* address(const Local& local, uint32_t block) const;
  template <StepForm kForm>
  Hints find_operands(const BoundStep& bound, uint32_t block);
  bool call_user_function(const ScheduleStep& step, uint32_t block, std::byte* sink);
  template <StepForm kForm>
  bool prepare_unsent(const BoundStep& bound, uint32_t block);
  bool try_any_step(const BoundStep& step, unsigned spins);
  bool advance_single(const BoundStep* step, unsigned spins);
  bool advance_bulk(unsigned spins = 1);
  bool try_bulk_at_once(unsigned spins);
  template <bool kBulk>
  bool conclude();
  void tidy();
  void stop_staging() noexcept;

  const Schedule& schedule_;
  Session session_;
  Counters& counters_;
  std::array<std::byte*, 3> bases_{};  // by plan::Buffer
  void* result_ = nullptr;
  std::vector<BoundStep> steps_;
  const BoundStep* step_ = nullptr;  // the first that has blocks left
  bool begun_ = false, quick_ = false;
  const bool untidy_;    // it may have scratch to give back, or a result to move
  uint32_t window_ = 1;  // blocks by which the first step may lead the last
  std::vector<const std::byte*> operands_;
  std::vector<std::byte> scratch_;
  struct {
    const ScheduleStep* step = nullptr;
    uint32_t block = 0;
    std::vector<std::byte> result;
  } unsent_;
  Reducer reducer_;
  FloatMode float_mode_;
  ScratchPool& scratch_pool_;
  Trace* const trace_;
  GpuStaging* staging_ = nullptr;  // of this call, which then runs as a bulk one whatever its size
  std::unique_ptr<GpuStaging> kept_staging_;
  std::array<GpuBuffer, 2> pinned_;  // of a call that stages nothing
};

}  // namespace tutti::core
