// A group of a job's ranks with its own numbering of calls. It has no thread, link or memory pool of its own: those are
// its context's.
#pragma once

#include <memory>

#include "lib/engine/runtime/context.h"

namespace tutti::core {

class Communicator final : public MemberGroup {
 public:
  struct Destroy {
    void operator()(Communicator* communicator) const noexcept { communicator->destroy(); }
  };
  using Handle = std::unique_ptr<Communicator, Destroy>;

  // These three take the lock. `members` are ranks of the job.
  static Handle make(std::shared_ptr<Context> context, uint64_t id, std::vector<int> members, Duration timeout);
  // Its members all derive the same id, and nobody else does, so they need not agree on one. Of those with the same
  // members and label, a `counted` one is the next.
  Handle derive(std::string_view label, uint64_t number, std::vector<int> ranks, bool counted = false);
  // Fails the calls that are still running, and waits until they and their callbacks have ended. The object lasts for
  // as long as anything else has a share in it. Gives any mismatch that no call has reported, or what kept the last
  // communicator's data from being delivered.
  Failure destroy() noexcept;

  Communicator(std::shared_ptr<Context> context, uint64_t id, std::vector<int> members, Duration timeout);

  Context& context() const { return *context_; }
  bool inherited() const { return born_ != fork_depth.load(std::memory_order_relaxed); }  // by a forked child

  // The rest needs the lock.
  std::shared_ptr<Communicator> share() const { return self_; }
  bool destroyed() const { return matching_ == nullptr; }
  MatchContext& matching() const { return *matching_; }

  // An execution for the call. A v form also has `in` and `out`.
  Lease lease(const plan::Call& call, const plan::Segments& in = {}, const plan::Segments& out = {});
  // What the last collective of this kind ran, unless that was a v form or of an opaque type; or null.
  ScheduleCache::Entry* recent(plan::Collective kind) const { return recent_[static_cast<size_t>(kind)].get(); }

  // Before an alltoallv takes its number.
  void record_parts(const Schedule& schedule) const;

  bool orders_pinned() const { return !(context_->flags & TUTTI_UNORDERED_HOST_BUFFERS); }
  // Puts a buffer after the work that the call's own stream, or else the communicator's, has now.
  GpuBuffer order(std::span<const std::byte> buffer, std::optional<void*> own) const {
    return {locate(buffer, orders_pinned()), own.value_or(gpu_stream)};
  }
  // For a stream that the program has named.
  void expect_gpu_buffers();

  bool failure_reported = false;  // to the program
  uint64_t calls = 0, splits = 0;
  const char* last_algorithm = "";
  bool seeks_gpus;                               // a buffer may be on one
  void* gpu_stream = nullptr;                    // whose work a call on such a buffer waits for
  std::array<plan::Segments, 2> spare_segments;  // for reading the counts of a v form without allocating

 private:
  void confirm_parts() noexcept;
  Failure unreported_mismatch() const noexcept;
  void cancel_idle_receives() noexcept;

  std::shared_ptr<Context> context_;
  MatchContext* matching_ = nullptr;
  unsigned born_ = fork_depth;
  std::array<ScheduleCache::Pin, plan::kCollectiveNames.size()> recent_{};
  const uint64_t members_digest_;
  std::optional<plan::Cluster> cluster_;            // once a call has had to be planned
  std::unordered_map<uint64_t, uint64_t> derived_;  // how many were counted, by digest
  std::shared_ptr<Communicator> self_;              // until it is destroyed
};

}  // namespace tutti::core
