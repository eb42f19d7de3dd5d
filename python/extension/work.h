// A call that is under way. The first thread to see it end delivers its tensors and completes its future.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "python/extension/call.h"

namespace tutti::pytorch {

class Work : public c10d::Work {
 public:
  // A receive from any rank, which has no request until its sender is known.
  struct Wildcard {
    Flat into;
    int tag;
    std::chrono::milliseconds timeout;
  };

  // A wait that gives no limit of its own has `limit`, if that is positive.
  Work(c10d::OpType type, Call call, std::vector<at::Tensor> results, std::chrono::milliseconds limit, int source = -1);
  Work(Call call, std::vector<at::Tensor> results, Wildcard wildcard);

  bool isCompleted() override { return settle(false); }
  bool wait(std::chrono::milliseconds limit) override;
  void abort() override;
  int sourceRank() const override { return source_; }
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

  // Null once the work is complete.
  std::shared_ptr<Call> call() const;
  // Whether it is complete, after waiting for its requests if `block`.
  bool settle(bool block);
  bool lacks_sender() const { return lacks_sender_; }
  int wildcard_tag() const { return wildcard_.tag; }
  // Looks for a wildcard's sender. True if there is no more need to.
  bool find_sender();
  // Aborts if Ctrl-C has been pressed since the future was handed out.
  void heed_ctrl_c();

 private:
  void complete(std::exception_ptr error);

  std::shared_ptr<Call> call_;   // under the mutex
  std::optional<CtrlC> ctrl_c_;  // likewise
  const std::vector<at::Tensor> results_;
  const c10::intrusive_ptr<c10::ivalue::Future> future_;
  const std::chrono::milliseconds limit_;
  Wildcard wildcard_{};
  std::atomic<bool> lacks_sender_{false};
  std::atomic<int> source_;
};

// Set on the threads that complete futures, and so run their callbacks.
inline thread_local bool completes_futures = false;

}  // namespace tutti::pytorch
