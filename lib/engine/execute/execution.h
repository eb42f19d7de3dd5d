// Runs a schedule on the caller's buffers: each step once for each block, with several blocks in flight. It can be used
// for one call after another. This is the warm path: it allocates nothing, and calls only transfers and kernels.
#pragma once

#include "lib/engine/execute/mirror.h"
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
  void start(Stream& stream, CallId id) {
    session_.start(stream, id);
    begun_ = false;
  }

  // After aim(). A call with a buffer on a GPU runs on a mirror of that, and one on pinned memory begins late.
  std::span<std::byte> buffer(int which) const { return {bases_[which], schedule_.all_bytes[which]}; }
  void mirror(std::array<GpuBuffer, 2> buffers);
  const Gpu* awaited_gpu() const { return mirror_ ? mirror_->awaited() : pinned_[pinned_[0].plain()].awaited(); }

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
  // A step of one block, with all that its form needs looked up.
  struct Shortcut {
    const Step& step;
    Form form;
    bool remote_first = false;
    size_t bytes;
    Send* to = nullptr;
    Receive* from = nullptr;
    Local source{};
  };

  // kBulk is false where every transfer is one staged block.
  template <bool kBulk>
  void begin();
  template <bool kBulk>
  bool try_step(const Step& step, uint32_t block, unsigned spins = 1);
  bool try_shortcut(const Shortcut& shortcut, unsigned spins);
  template <bool kBulk>
  const std::byte* reduce(const Step& step, std::span<Send> sends, uint32_t block, const std::byte** operands,
                          Hints hints);
  template <bool kBulk>
  std::byte* address(const Local& local, uint32_t block) const;
  bool try_any_step(const Step& step, unsigned spins);
  bool advance_single(const Shortcut* next, unsigned spins);
  bool advance_bulk(unsigned spins = 1);
  bool try_bulk_at_once(unsigned spins);
  template <bool kBulk>
  bool conclude();
  void tidy();
  void stop_mirror() noexcept;

  const Schedule& schedule_;
  Session session_;
  Send* const sends_;
  Receive* const receives_;
  Counters& counters_;
  std::array<std::byte*, 3> bases_{};  // by plan::Buffer
  void* result_ = nullptr;
  const Step *const first_step_, *const end_step_;
  const Step* step_ = nullptr;          // the first that has blocks left, in a bulk call
  std::vector<Shortcut> shortcuts_;     // by step, unless it is a bulk call
  const Shortcut* shortcut_ = nullptr;  // the first that is not done
  bool begun_ = false, quick_ = false;
  const bool untidy_;           // it may have scratch to give back, or a result to move
  uint32_t window_ = 1;         // blocks by which the first step may lead the last
  std::vector<uint32_t> done_;  // blocks, by step, in a bulk call
  std::vector<const std::byte*> operands_;
  std::vector<std::byte> scratch_;
  Reducer reducer_;
  FloatMode float_mode_;
  ScratchPool& scratch_pool_;
  Trace* const trace_;
  Mirror* mirror_ = nullptr;  // of this call, which then runs as a bulk one whatever its size
  std::unique_ptr<Mirror> kept_mirror_;
  std::array<GpuBuffer, 2> pinned_;  // of a call with no mirror
};

}  // namespace tutti::core
