// torch.distributed's backend on Tutti. backend.cc has the life of a group, and calls.cc what it does.
#pragma once

#include <torch/version.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "python/extension/work_queue.h"

namespace tutti::pytorch {

class Backend : public c10d::Backend {
 public:
  using Handle = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;
  using Lists = std::vector<Tensors>;
  using SharedOptions = c10::intrusive_ptr<Options>;
  using Store = c10::intrusive_ptr<c10d::Store>;

  // With no communicator, it waits to be reconfigured.
  static c10::intrusive_ptr<Backend> make(Comm comm, int rank, int size, Store store, const Options& options);
  Backend(Comm comm, int rank, int size, Store store, const Options& options);
  ~Backend() override;
  // In place of the destructor, while weak pointers remain.
  void release_resources() override;
  // Of every group that is left when the program exits.
  static void leave_all();

  Handle barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool name_all) override;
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
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
  Handle gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) override;
#endif
  Handle scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override;
  Handle alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
  Handle alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                       std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) override;
  Handle send(Tensors& tensors, int peer, int tag) override;
  Handle recv(Tensors& tensors, int peer, int tag) override;
  Handle recvAnysource(Tensors& tensors, int tag) override;

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const Store& store, const std::vector<int>& ranks,
                                          const SharedOptions& options) override;
  c10::intrusive_ptr<c10d::Backend> merge(const Store& store, const SharedOptions& options, const int& rank,
                                          const int& size) override;
  bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<int64_t>& excluded, int flags,
                                           const SharedOptions& options) override;
#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return true; }
  c10d::ReconfigureHandle get_reconfigure_handle() const override;
  Handle reconfigure(const c10d::ReconfigureOptions& options) override;
#endif

  const std::string getBackendName() const override { return "tutti"; }
  // A copy, since PyTorch edits it for a new group.
  SharedOptions getBackendOptions() override { return c10::make_intrusive<Options>(*options_); }
  const SharedOptions& live_options() const { return options_; }
  void setTimeout(Timeout timeout) override;
  void setGroupUid(const std::string& name) override;
  void abort() override;
  void shutdown() override { close(false); }

  // TORCH_DISTRIBUTED_DEBUG=DETAIL compares these between ranks.
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return collectives_; }
  // As on Gloo, there is nothing to turn on.
  void enableCollectivesTiming() override {}

  // For the buckets of DistributedDataParallel.
  bool supportsTensorAlloc(c10::DeviceIndex /*device*/) override { return true; }
  at::Tensor allocateTensor(long count, at::TensorOptions options) override;

  // Null while it waits to be reconfigured.
  Comm comm() const;
  uint64_t counter(const std::string& name) const;

  // The flight recorder, if it is on. It sees every collective just before it starts.
  using Recorder = void (*)(const Backend&, const Summary&, const Work&);
  static inline std::atomic<Recorder> recorder{nullptr};

 private:
  template <class Describe>
  Handle collective(Summary summary, bool async, Describe describe);
  template <class Describe>
  Handle message(c10d::OpType type, const char* title, Tensors& tensors, int tag, Describe describe);
  Handle submit(const std::shared_ptr<WorkQueue>& group, std::shared_ptr<TensorCall> call, const Summary& summary);
  std::shared_ptr<WorkQueue> group_or_null() const;
  std::shared_ptr<WorkQueue> group() const;
  c10::intrusive_ptr<Backend> part(const std::vector<int>& ranks, Store store, const Options& options) const;
  void close(bool hurried);

  const SharedOptions options_;
  const uint64_t identity_;
  mutable std::mutex mutex_;
  std::shared_ptr<WorkQueue> group_;  // under the mutex
  Store store_;                       // likewise
  std::atomic<uint64_t> collectives_{0};
};

}  // namespace tutti::pytorch
