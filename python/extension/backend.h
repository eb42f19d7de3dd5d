// torch.distributed's calls on Tutti. One with async_op=False has ended when it returns, and gives no work.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "python/extension/group.h"

namespace tutti::pytorch {

// A tensor of bytes in memory from tutti_alloc.
at::Tensor allocate(int64_t bytes);

class Backend : public c10d::Backend {
 public:
  using Handle = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;
  using Lists = std::vector<Tensors>;

  Backend(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size, std::chrono::milliseconds timeout);
  ~Backend() override;
  // In place of the destructor, while weak pointers remain.
  void release_resources() override { shutdown(); }

  Handle barrier(const c10d::BarrierOptions& options) override;
  Handle broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  Handle allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Handle allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Handle allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override;
  Handle reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  Handle allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
  Handle allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
  Handle _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override;
  Handle allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override;
  Handle reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) override;
  Handle _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override;
  Handle reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override;
  Handle gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
  Handle scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override;
  Handle alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
  Handle alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                       std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) override;
  Handle send(Tensors& tensors, int peer, int tag) override;
  Handle recv(Tensors& tensors, int peer, int tag) override;
  Handle recvAnysource(Tensors& tensors, int tag) override;

  const std::string getBackendName() const override { return "tutti"; }
  void setTimeout(std::chrono::milliseconds timeout) override;
  void abort() override { group_->abort(); }
  void shutdown() override;

  // TORCH_DISTRIBUTED_DEBUG=DETAIL compares these between ranks.
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return collectives_; }

  // For the buckets of DistributedDataParallel.
  bool supportsTensorAlloc(c10::DeviceIndex /*device*/) override { return true; }
  at::Tensor allocateTensor(long count, at::TensorOptions options) override;

  uint64_t counter(const std::string& name) const;

 private:
  template <class CallOptions, class Body>
  Handle collective(c10d::OpType type, const CallOptions& options, at::TensorList results, Body body);

  const std::shared_ptr<Group> group_;
  std::atomic<std::chrono::milliseconds> timeout_;
  std::atomic<uint64_t> collectives_{0};
};

}  // namespace tutti::pytorch
