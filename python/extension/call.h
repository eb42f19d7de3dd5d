// One call of PyTorch's as calls of Tutti's, with the tensors that they use.
//
// Tutti works on the tensor's own memory where that is flat, and otherwise on a copy that deliver() hands back. A
// blocking call has run by the time that it is described; any other waits for start().
#pragma once

#include <list>

#include "python/extension/comm.h"
#include "python/extension/errors.h"
#include "python/extension/gpu.h"
#include "python/extension/tensors.h"

namespace tutti::pytorch {

// A tensor for each rank, as the v forms take them.
struct Parts {
  std::byte* data = nullptr;
  const size_t *counts = nullptr, *offsets = nullptr;
};

class TensorCall {
 public:
  TensorCall(Comm comm, bool blocking)
      : rank(tutti_rank(comm.get())), size(tutti_size(comm.get())), comm_(std::move(comm)), blocking_(blocking) {}

  Flat read(const at::Tensor& tensor);
  Flat write(const at::Tensor& tensor) { return expose(tensor, false); }
  Flat update(const at::Tensor& tensor) { return expose(tensor, true); }
  // The tensors one after another, which must have the type of `like`.
  Flat read(at::TensorList tensors, const at::Tensor& like) { return pack(tensors, like, true, false); }
  Flat write(at::TensorList tensors, const at::Tensor& like) { return pack(tensors, like, false, true); }
  Flat update(at::TensorList tensors, const at::Tensor& like) { return pack(tensors, like, true, true); }
  // The same where the tensors lie, if they are large, and clear of each other and of the call's `others`.
  Parts read_parts(at::TensorList tensors, at::TensorList others) { return spread(tensors, others, false); }
  Parts write_parts(at::TensorList tensors, at::TensorList others) { return spread(tensors, others, true); }
  // Copies an input that overlaps the output.
  Flat apart(Flat in, Flat out);
  void copy_afterwards(const at::Tensor& to, const at::Tensor& from);

  // These last as long as the call.
  const size_t* keep(std::vector<size_t> counts) { return arrays_.emplace_back(std::move(counts)).data(); }
  // `result` is where this rank's result goes, if it has one, which is of the type of `like`.
  tutti_op op(const c10d::ReduceOp& op, const at::Tensor& like, Flat result);

  // Makes a call of Tutti's, in one form or the other.
  template <class Blocking, class Persistent, class... Arguments>
  void run(Blocking blocking, Persistent persistent, Arguments... arguments) {
    if (blocking_ && !gpu_) return check(blocking(comm_.get(), arguments...));
    add([=](tutti_comm* comm, tutti_request** request) { return persistent(comm, arguments..., request); });
  }
  void receive(Flat into, int source, int tag);
  // What is to follow once this has been delivered. Ranks come to that at different times, so it has a communicator of
  // its own. Not for a blocking call.
  void then(std::function<void(TensorCall& next)> describe);

  // Afterwards the call no longer holds its group's communicator. Gives the error if it was refused untouched.
  // `sequels` counts the group's calls that have had one. A positive `timeout` wins over the group's.
  std::exception_ptr start(std::atomic<uint64_t>& sequels, Timeout timeout);
  using Request = std::unique_ptr<tutti_request, decltype(&tutti_request_free)>;
  const std::vector<Request>& requests() const { return requests_; }
  // Whether every request has ended, after waiting for them until then. Such a limit wins over their deadline.
  bool ended(Until end) const;
  // Once it has ended: throws if it failed, or else fills the outputs, and gives the call that follows or null.
  std::shared_ptr<TensorCall> deliver();
  int source() const { return envelope_.source; }
  // Fails what was to follow, on every rank.
  void abort_sequel() const;

  const int rank, size;
  std::atomic_flag claimed;  // by the thread that delivers it

 private:
  using Prepare = std::function<tutti_status(tutti_comm*, tutti_request**)>;

  void add(Prepare prepare);
  tutti_status start_one(tutti_comm* comm, const Prepare& prepare);
  Flat hold(const at::Tensor& flat);
  at::Tensor holder_of(Flat flat) const;
  Flat expose(const at::Tensor& tensor, bool filled);
  Flat pack(at::TensorList tensors, const at::Tensor& like, bool filled, bool delivered);
  Parts spread(at::TensorList tensors, at::TensorList others, bool written);

  struct Delivery {
    at::Tensor to, from;
  };

  Comm comm_, sequel_comm_;
  const bool blocking_;
  GpuOrder gpu_;
  c10::SmallVector<at::Tensor, 2> held_;
  std::list<std::vector<size_t>> arrays_;
  std::shared_ptr<const tutti_op> op_;
  tutti_envelope envelope_{-1, 0, 0};
  std::vector<at::Tensor> sums_to_average_;
  std::vector<Delivery> deliveries_;
  std::function<void(TensorCall&)> sequel_;
  int64_t timeout_ms_ = 0;
  std::vector<Prepare> unstarted_;
  std::exception_ptr start_error_;
  std::vector<Request> requests_;  // last, so that they end before their buffers go
};

// Lists of smaller tensors than this are quicker to copy into one buffer.
inline constexpr size_t kLargePart = 32 << 10;

}  // namespace tutti::pytorch
