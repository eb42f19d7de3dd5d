// What PyTorch holds of a call.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "python/extension/call.h"
#include "python/extension/futures.h"

namespace tutti::pytorch {

class WorkQueue;

// What a call is, apart from its data.
struct Summary {
  c10d::OpType type;
  const char* title;  // for the profiler and the flight recorder
  at::TensorList inputs, outputs;
  Timeout timeout = kNoTimeout;  // its own, which wins over the group's
  uint64_t sequence = 0;
};

// A call that has ended by the time that it returns.
class FinishedWork : public c10d::Work {
 public:
  FinishedWork(int rank, const Summary& summary, const char* profiling_title = nullptr);

  bool isCompleted() override { return true; }
  bool wait(Timeout limit) override;
  void abort() override {}
  std::vector<at::Tensor> result() override { return results_; }
  Future getFuture() override;
  uint64_t getSequencenumber() const override { return sequence_; }

 private:
  const std::vector<at::Tensor> results_;
  const uint64_t sequence_;
};

// A call that is under way. The first thread to see it end settles it: that delivers its tensors. Its future is for its
// group's thread to complete.
class Work final : public FinishedWork {
 public:
  Work(std::shared_ptr<WorkQueue> group, std::shared_ptr<TensorCall> call, const Summary& summary, bool profiled);

  bool isCompleted() override;
  bool wait(Timeout limit) override;
  void abort() override;
  int sourceRank() const override { return source_; }
  std::vector<at::Tensor> result() override;
  Future getFuture() override;

  // Outlasts the work without holding its tensors.
  std::shared_ptr<const std::atomic<bool>> settled_flag() const { return settled_; }

  // The rest is for the group.
  bool is_message() const { return c10d::isP2POp(opType_); }
  bool awaited() const { return waiters_ != 0; }  // by a thread that will settle it
  // Gives the error if the call was refused untouched.
  std::exception_ptr start();
  // Whether it is settled, after waiting for its requests until then.
  bool settle(Until end);
  void complete_future();
  void abort_sequel() const;

  const Timeout timeout;
  uint64_t number = 0;  // among the group's works

 private:
  std::shared_ptr<TensorCall> call() const;  // null once it is settled
  void conclude(TensorCall& call);
  void await(Timeout limit);
  void note_change();

  const std::shared_ptr<WorkQueue> group_;
  std::shared_ptr<TensorCall> call_;  // under the mutex
  Future future_;                     // likewise; made when it is asked for
  const std::shared_ptr<std::atomic<bool>> settled_ = std::make_shared<std::atomic<bool>>(false);
  std::atomic<bool> started_{false}, future_due_{false};
  std::atomic_flag completing_future_;
  std::atomic<unsigned> changes_{0};  // by other threads: it has started, moved on, settled or completed its future
  std::atomic<int> waiters_{0}, source_{-1};
};

}  // namespace tutti::pytorch
