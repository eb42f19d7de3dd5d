// The backend's collectives and messages. A call with async_op=False has ended when it returns.
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include "python/extension/backend.h"
#include "python/extension/sparse.h"

namespace tutti::pytorch {
namespace {

using c10d::OpType;
using Handle = Backend::Handle;

template <class T>
T& only(std::vector<T>& list) {
  TORCH_CHECK_VALUE(list.size() == 1, "tutti: this call takes one tensor or list from each rank, not ", list.size());
  return list[0];
}

void require_length(size_t length, size_t wanted) {
  TORCH_CHECK_VALUE(length == wanted, "tutti: a list has ", length, " items, but needs ", wanted);
}

void require_parts(const at::Tensor& whole, int64_t parts, const at::Tensor& part) {
  require_one_type(whole, part);
  TORCH_CHECK_VALUE(whole.numel() == parts * part.numel(), "tutti: a tensor has ", whole.numel(),
                    " elements, but needs ", parts * part.numel(), " to go with one of ", part.numel());
}

void require_equal_parts(at::TensorList list, size_t length, const at::Tensor& part) {
  require_length(list.size(), length);
  for (const at::Tensor& tensor : list) require_parts(tensor, 1, part);
}

// Of the tensors that one rank gives as if it were several.
void require_alike(at::TensorList tensors) {
  TORCH_CHECK_VALUE(!tensors.empty(), "tutti: the list of tensors is empty");
  for (const at::Tensor& other : tensors.slice(1)) {
    require_one_type(tensors[0], other);
    TORCH_CHECK_VALUE(other.sizes() == tensors[0].sizes(), "tutti: the tensors of one call have the shapes ",
                      tensors[0].sizes(), " and ", other.sizes());
  }
}

// The elements for each rank, given their rows. With no rows given, all get the same.
std::vector<size_t> split_counts(const at::Tensor& tensor, std::vector<int64_t> rows, int ranks) {
  TORCH_CHECK_VALUE(tensor.dim() > 0, "tutti: a tensor with no dimensions cannot be split");
  const int64_t total = tensor.size(0);
  if (rows.empty()) rows.assign(ranks, total / ranks);
  require_length(rows.size(), ranks);
  const auto fits = [&](int64_t some) { return some >= 0 && some <= total; };
  TORCH_CHECK_VALUE(std::ranges::all_of(rows, fits) && c10::sum_integers(rows) == total, "tutti: ", total,
                    " rows cannot be split as ", at::IntArrayRef(rows));
  const size_t row = total ? count_of(tensor) / total : 0;
  return c10::fmap(rows, [&](int64_t some) { return some * row; });
}

bool all_equal(at::TensorList tensors) {
  return std::ranges::all_of(tensors, [&](const at::Tensor& tensor) { return tensor.numel() == tensors[0].numel(); });
}

Backend::Tensors flattened(const Backend::Lists& lists) {
  Backend::Tensors all;
  for (const Backend::Tensors& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

void allreduce_flat(TensorCall& call, Flat all, const c10d::ReduceOp& op, const at::Tensor& like) {
  call.run(tutti_allreduce, tutti_allreduce_init, all.data, all.data, all.count, all.dtype, call.op(op, like, all));
}

// Every rank must choose the same form, so only sizes that all of them know have a say.
void allgather_list(TensorCall& call, at::TensorList outputs, const at::Tensor& input) {
  require_length(outputs.size(), call.size);
  require_parts(outputs[call.rank], 1, input);
  const Flat in = call.read(input);
  if (all_equal(outputs) && in.bytes() < kLargePart)
    return call.run(tutti_allgather, tutti_allgather_init, in.data, call.write(outputs, input).data, in.count,
                    in.dtype);
  const Parts out = call.write_parts(outputs, input);
  call.run(tutti_allgatherv, tutti_allgatherv_init, in.data, out.data, out.counts, out.offsets, in.dtype);
}

void allgather_tensor(TensorCall& call, const at::Tensor& output, const at::Tensor& input) {
  require_parts(output, call.size, input);
  Flat in = call.read(input);
  const Flat out = call.write(output);
  if (in.data != out.data + call.rank * in.bytes()) in = call.apart(in, out);
  call.run(tutti_allgather, tutti_allgather_init, in.data, out.data, in.count, in.dtype);
}

void reduce_scatter_tensor(TensorCall& call, const at::Tensor& output, const at::Tensor& input,
                           const c10d::ReduceOp& op) {
  require_parts(input, call.size, output);
  Flat in = call.read(input);
  const Flat out = call.write(output);
  if (out.data != in.data + call.rank * out.bytes()) in = call.apart(in, out);
  call.run(tutti_reduce_scatter, tutti_reduce_scatter_init, in.data, out.data, out.count, in.dtype,
           call.op(op, input, out));
}

}  // namespace

Handle Backend::submit(const std::shared_ptr<WorkQueue>& group, std::shared_ptr<TensorCall> call,
                       const Summary& summary) {
  auto work = c10::make_intrusive<Work>(group, std::move(call), summary, at::hasCallbacks());
  if (const Recorder record = recorder; record && !work->is_message()) record(*this, summary, *work);
  group->submit(work);
  return work;
}

template <class Describe>
Handle Backend::collective(Summary summary, bool async, Describe describe) {
  auto group = this->group();
  const bool plain = summary.timeout.count() <= 0 && summary.type != OpType::_ALLREDUCE_SPARSE;
  if (!async && plain && group->quiet() && !recorder && !at::hasCallbacks()) {
    TensorCall call(group->comm(), true);
    describe(call);
    call.deliver();
    summary.sequence = ++collectives_;
    return c10::make_intrusive<FinishedWork>(rank_, summary);
  }
  auto call = std::make_shared<TensorCall>(group->comm(), false);
  describe(*call);
  summary.sequence = ++collectives_;
  Handle work = submit(group, std::move(call), summary);
  if (!async) work->wait();
  return work;
}

template <class Describe>
Handle Backend::message(OpType type, const char* title, Tensors& tensors, int tag, Describe describe) {
  TORCH_CHECK_VALUE(tag >= 0, "tutti: the tag is ", tag, "; it must be 0 or more");
  auto group = this->group();
  auto call = std::make_shared<TensorCall>(group->comm(), false);
  describe(*call, only(tensors));
  return submit(group, std::move(call), {type, title, tensors, tensors, kNoTimeout, collectives_});
}

Handle Backend::barrier(const c10d::BarrierOptions& options) {
  return collective({OpType::BARRIER, "tutti:barrier", {}, {}, options.timeout}, options.asyncOp,
                    [](TensorCall& call) { call.run(tutti_barrier, tutti_barrier_init); });
}

// Rank 0 hears from the others and then answers them, on a communicator of its own, so the group outlives a failure.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool name_all) {
  const Timeout limit = options.timeout.count() < 0 ? options_->timeout : std::max(options.timeout, Timeout(1));
  const auto side = std::make_shared<WorkQueue>(duplicate(group()->comm()), options_->timeout);
  const auto leave = c10::make_scope_exit([&] { side->close(true); });
  const auto signal = [&](OpType type, int peer) {
    auto call = std::make_shared<TensorCall>(side->comm(), false);
    type == OpType::SEND ? call->run(tutti_send_bytes, tutti_send_bytes_init, nullptr, 0, peer, 0)
                         : call->receive({}, peer, 0);
    return submit(side, std::move(call), {type, "tutti:monitored_barrier", {}, {}});
  };
  if (rank_ != 0) {
    signal(OpType::SEND, 0)->wait();
    signal(OpType::RECV, 0)->wait();
    return;
  }
  const auto end = std::chrono::steady_clock::now() + limit;
  std::vector<Handle> arrivals;
  for (int peer = 1; peer < size_; ++peer) arrivals.push_back(signal(OpType::RECV, peer));
  std::vector<int> late;
  for (int peer = 1; peer < size_ && (name_all || late.empty()); ++peer) {
    try {
      arrivals[peer - 1]->wait(
          std::max(std::chrono::ceil<Timeout>(end - std::chrono::steady_clock::now()), Timeout(1)));
    } catch (const c10::DistBackendError&) {
      if (arrivals[peer - 1]->exception()) throw;
      late.push_back(peer);
    }
  }
  if (!late.empty()) side->abort();
  TORCH_CHECK_WITH(DistBackendError, late.empty(), "tutti: ", name_all ? "Ranks " : "Rank ", c10::Join(", ", late),
                   " failed to pass monitoredBarrier in ", options.timeout.count(), " ms (the timeout has passed)");
  for (int peer = 1; peer < size_; ++peer) signal(OpType::SEND, peer)->wait();
}

Handle Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  require_alike(tensors);
  TORCH_CHECK_VALUE(options.rootTensor >= 0 && options.rootTensor < std::ssize(tensors), "tutti: the root tensor is ",
                    options.rootTensor, ", but the list has ", tensors.size());
  const Summary summary{OpType::BROADCAST, "tutti:broadcast", tensors, tensors, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    const at::Tensor& tensor = tensors[options.rootTensor];
    const Flat all = options.rootRank == rank_ ? call.read(tensor) : call.write(tensor);
    for (const at::Tensor& other : tensors)
      if (&other != &tensor) call.copy_afterwards(other, tensor);
    call.run(tutti_broadcast, tutti_broadcast_init, all.data, all.count, all.dtype, options.rootRank);
  });
}

Handle Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  require_alike(tensors);
  if (tensors[0].is_sparse()) return allreduce_sparse(tensors, options);
  const Summary summary{OpType::ALLREDUCE, "tutti:all_reduce", tensors, tensors, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    if (tensors.size() == 1) return allreduce_flat(call, call.update(tensors[0]), options.reduceOp, tensors[0]);
    op_for(options.reduceOp, tensors[0]);  // refuses what cannot be folded
    const Unrecorded unrecorded;
    const at::Tensor total = tensors[0].clone(at::MemoryFormat::Contiguous);
    for (const at::Tensor& other : at::TensorList(tensors).slice(1)) fold(options.reduceOp, total, other);
    const Flat all = call.update(total);
    for (const at::Tensor& tensor : tensors) call.copy_afterwards(tensor, total);
    allreduce_flat(call, all, options.reduceOp, total);
  });
}

Handle Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  require_alike(tensors);
  TORCH_CHECK_VALUE(std::ranges::all_of(tensors, &at::Tensor::is_sparse),
                    "tutti: a tensor of a sparse sum is not sparse");
  TORCH_CHECK_VALUE(options.reduceOp.op_ == c10d::ReduceOp::SUM, "tutti: sparse tensors can only be summed");
  const Summary summary{OpType::_ALLREDUCE_SPARSE, "tutti:sparse_all_reduce", tensors, tensors, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) { sum_sparse(call, tensors); });
}

// Tensors of one type travel as one, which is also right if some of them overlap.
Handle Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  const Summary summary{OpType::ALLREDUCE_COALESCED, "tutti:all_reduce_coalesced", tensors, tensors, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    std::map<at::ScalarType, Tensors> by_type;
    for (const at::Tensor& tensor : tensors) by_type[tensor.scalar_type()].push_back(tensor);
    for (const auto& [type, some] : by_type)
      allreduce_flat(call, some.size() == 1 ? call.update(some[0]) : call.update(some, some[0]), options.reduceOp,
                     some[0]);
  });
}

Handle Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  const Summary summary{OpType::REDUCE, "tutti:reduce", tensors, tensors, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    const at::Tensor& tensor = only(tensors);
    const bool root = options.rootRank == rank_;
    const Flat all = root ? call.update(tensor) : call.read(tensor);
    call.run(tutti_reduce, tutti_reduce_init, all.data, all.data, all.count, all.dtype,
             call.op(options.reduceOp, tensor, root ? all : Flat{}), options.rootRank);
  });
}

// With several inputs, each list of outputs gets all the inputs of each rank in turn.
Handle Backend::allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  require_alike(inputs);
  require_length(outputs.size(), inputs.size());
  const Tensors results = flattened(outputs);
  const Summary summary{OpType::ALLGATHER, "tutti:all_gather", inputs, results, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    if (inputs.size() == 1) return allgather_list(call, outputs[0], inputs[0]);
    for (const Tensors& list : outputs) require_equal_parts(list, inputs.size() * size_, inputs[0]);
    const Flat in = call.read(inputs, inputs[0]), out = call.write(outputs[0], inputs[0]);
    for (size_t index = outputs[0].size(); index < results.size(); ++index)
      call.copy_afterwards(results[index], results[index % outputs[0].size()]);
    call.run(tutti_allgather, tutti_allgather_init, in.data, out.data, in.count, in.dtype);
  });
}

// There is a list of outputs for each rank, with a tensor for each input.
Handle Backend::allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  for (const Tensors& list : outputs) require_length(list.size(), inputs.size());
  const Tensors results = flattened(outputs);
  const Summary summary{OpType::ALLGATHER_COALESCED, "tutti:all_gather_coalesced", inputs, results, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    for (size_t index = 0; index < inputs.size(); ++index)
      allgather_list(call, c10::fmap(outputs, [&](const Tensors& list) { return list[index]; }), inputs[index]);
  });
}

Handle Backend::_allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) {
  const Summary summary{OpType::_ALLGATHER_BASE, "tutti:_all_gather_base", input, output, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) { allgather_tensor(call, output, input); });
}

Handle Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::AllgatherOptions& options) {
  require_length(outputs.size(), inputs.size());
  const Summary summary{OpType::COALESCED, "tutti:all_gather_into_tensor_coalesced", inputs, outputs, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    for (size_t index = 0; index < inputs.size(); ++index) allgather_tensor(call, outputs[index], inputs[index]);
  });
}

Handle Backend::reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) {
  const Summary summary{OpType::REDUCE_SCATTER, "tutti:reduce_scatter", only(inputs), outputs, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    const at::Tensor& output = only(outputs);
    require_length(inputs[0].size(), size_);
    require_parts(inputs[0][rank_], 1, output);
    const Flat in = call.read(inputs[0], output), out = call.write(output);
    const tutti_op op = call.op(options.reduceOp, output, out);
    if (all_equal(inputs[0]))
      return call.run(tutti_reduce_scatter, tutti_reduce_scatter_init, in.data, out.data, out.count, in.dtype, op);
    call.run(tutti_reduce_scatterv, tutti_reduce_scatterv_init, in.data, out.data,
             call.keep(c10::fmap(inputs[0], count_of)), in.dtype, op);
  });
}

Handle Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input, const c10d::ReduceScatterOptions& options) {
  const Summary summary{OpType::_REDUCE_SCATTER_BASE, "tutti:_reduce_scatter_base", input, output, options.timeout};
  return collective(summary, options.asyncOp,
                    [&](TensorCall& call) { reduce_scatter_tensor(call, output, input, options.reduceOp); });
}

Handle Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::ReduceScatterOptions& options) {
  require_length(outputs.size(), inputs.size());
  const Summary summary{OpType::COALESCED, "tutti:reduce_scatter_tensor_coalesced", inputs, outputs, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    for (size_t index = 0; index < inputs.size(); ++index)
      reduce_scatter_tensor(call, outputs[index], inputs[index], options.reduceOp);
  });
}

Handle Backend::gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  const bool root = options.rootRank == rank_;
  const at::TensorList parts = root ? at::TensorList(only(outputs)) : at::TensorList();
  return collective(
      {OpType::GATHER, "tutti:gather", inputs, parts, options.timeout}, options.asyncOp, [&](TensorCall& call) {
        if (root) require_equal_parts(parts, size_, only(inputs));
        const Flat in = call.read(only(inputs));
        if (in.bytes() < kLargePart) {
          const Flat out = root ? call.write(parts, inputs[0]) : Flat{};
          return call.run(tutti_gather, tutti_gather_init, in.data, out.data, in.count, in.dtype, options.rootRank);
        }
        const Parts out = root ? call.write_parts(parts, inputs) : Parts{};
        call.run(tutti_gatherv, tutti_gatherv_init, in.data, in.count, out.data, out.counts, out.offsets, in.dtype,
                 options.rootRank);
      });
}

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14
Handle Backend::gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) {
  return collective(
      {OpType::GATHER, "tutti:gather", input, output, options.timeout}, options.asyncOp, [&](TensorCall& call) {
        const bool root = options.rootRank == rank_;
        if (root) require_parts(output, size_, input);
        const Flat out = root ? call.write(output) : Flat{}, in = call.apart(call.read(input), out);
        call.run(tutti_gather, tutti_gather_init, in.data, out.data, in.count, in.dtype, options.rootRank);
      });
}
#endif

Handle Backend::scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) {
  const bool root = options.rootRank == rank_;
  const at::TensorList parts = root ? at::TensorList(only(inputs)) : at::TensorList();
  const Summary summary{OpType::SCATTER, "tutti:scatter", parts, outputs, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    if (root) require_equal_parts(parts, size_, only(outputs));
    const Flat out = call.write(only(outputs));
    if (out.bytes() < kLargePart) {
      const Flat in = root ? call.read(parts, outputs[0]) : Flat{};
      return call.run(tutti_scatter, tutti_scatter_init, in.data, out.data, out.count, out.dtype, options.rootRank);
    }
    const Parts in = root ? call.read_parts(parts, outputs) : Parts{};
    call.run(tutti_scatterv, tutti_scatterv_init, in.data, in.counts, in.offsets, out.data, out.count, out.dtype,
             options.rootRank);
  });
}

// Both forms of all-to-all always give counts, because a rank whose own parts are equal cannot tell that all are.
Handle Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  require_length(inputs.size(), size_);
  require_length(outputs.size(), size_);
  const Summary summary{OpType::ALLTOALL, "tutti:all_to_all", inputs, outputs, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    const Parts in = call.read_parts(inputs, outputs), out = call.write_parts(outputs, inputs);
    call.run(tutti_alltoallv, tutti_alltoallv_init, in.data, in.counts, in.offsets, out.data, out.counts, out.offsets,
             dtype_for(inputs[0]));
  });
}

Handle Backend::alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                              std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) {
  require_one_type(input, output);
  const Summary summary{OpType::ALLTOALL_BASE, "tutti:all_to_all", input, output, options.timeout};
  return collective(summary, options.asyncOp, [&](TensorCall& call) {
    const Flat out = call.write(output), in = call.apart(call.read(input), out);
    call.run(tutti_alltoallv, tutti_alltoallv_init, in.data, call.keep(split_counts(input, input_rows, size_)), nullptr,
             out.data, call.keep(split_counts(output, output_rows, size_)), nullptr, in.dtype);
  });
}

Handle Backend::send(Tensors& tensors, int peer, int tag) {
  return message(OpType::SEND, "tutti:send", tensors, tag, [&](TensorCall& call, const at::Tensor& tensor) {
    const Flat in = call.read(tensor);
    call.run(tutti_send_bytes, tutti_send_bytes_init, in.data, in.bytes(), peer, tag);
  });
}

// A message may be shorter than the tensor, whose rest must then stay as it is.
Handle Backend::recv(Tensors& tensors, int peer, int tag) {
  TORCH_CHECK_VALUE(peer >= 0, "tutti: the source is ", peer, ", but the ranks are 0 to ", size_ - 1);
  return message(OpType::RECV, "tutti:recv", tensors, tag,
                 [&](TensorCall& call, const at::Tensor& tensor) { call.receive(call.update(tensor), peer, tag); });
}

Handle Backend::recvAnysource(Tensors& tensors, int tag) {
  return message(
      OpType::RECVANYSOURCE, "tutti:recvAnySource", tensors, tag,
      [&](TensorCall& call, const at::Tensor& tensor) { call.receive(call.update(tensor), TUTTI_ANY_SOURCE, tag); });
}

}  // namespace tutti::pytorch
