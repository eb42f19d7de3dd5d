#include "python/extension/backend.h"

#include <pybind11/pybind11.h>

#include "python/extension/sparse.h"

namespace tutti::pytorch {
namespace {

using c10d::OpType;
using Handle = Backend::Handle;

template <class T>
T& only(std::vector<T>& list) {
  TORCH_CHECK_VALUE(list.size() == 1, "tutti: a call takes one tensor or list from each rank, not ", list.size());
  return list[0];
}

void require_length(size_t length, size_t wanted) {
  TORCH_CHECK_VALUE(length == wanted, "tutti: a list has ", length, " items, but needs ", wanted);
}

void require_one_type(const at::Tensor& one, const at::Tensor& other) {
  TORCH_CHECK_VALUE(one.dtype() == other.dtype(), "tutti: the tensors of one call have the types ", one.dtype(),
                    " and ", other.dtype());
}

void require_parts(const at::Tensor& whole, int64_t parts, const at::Tensor& part) {
  require_one_type(whole, part);
  TORCH_CHECK_VALUE(whole.numel() == parts * part.numel(), "tutti: a tensor has ", whole.numel(),
                    " elements, but needs ", parts * part.numel(), " to go with one of ", part.numel());
}

void require_equal_parts(at::TensorList list, int ranks, const at::Tensor& part) {
  require_length(list.size(), ranks);
  for (const at::Tensor& tensor : list) require_parts(tensor, 1, part);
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

bool all_equal(const std::vector<size_t>& counts) {
  return std::ranges::count(counts, counts[0]) == std::ssize(counts);
}

void allreduce_one(Call& call, const at::Tensor& tensor, const c10d::ReduceOp& op) {
  const Flat all = call.update(tensor);
  call.run(tutti_allreduce, tutti_iallreduce, all.data, all.data, all.count, all.dtype, op_for(op, tensor));
}

void allgather_list(Call& call, at::TensorList outputs, const at::Tensor& input) {
  require_length(outputs.size(), tutti_size(call.comm()));
  require_parts(outputs[tutti_rank(call.comm())], 1, input);
  const Flat in = call.read(input), out = call.write(outputs, input);
  const std::vector<size_t> counts = counts_of(outputs);
  if (all_equal(counts)) return call.run(tutti_allgather, tutti_iallgather, in.data, out.data, in.count, in.dtype);
  call.run(tutti_allgatherv, tutti_iallgatherv, in.data, out.data, counts.data(), nullptr, in.dtype);
}

void allgather_tensor(Call& call, const at::Tensor& output, const at::Tensor& input) {
  require_parts(output, tutti_size(call.comm()), input);
  Flat in = call.read(input);
  const Flat out = call.write(output);
  if (in.data != out.data + tutti_rank(call.comm()) * in.bytes()) in = call.apart(in, out);
  call.run(tutti_allgather, tutti_iallgather, in.data, out.data, in.count, in.dtype);
}

void reduce_scatter_tensor(Call& call, const at::Tensor& output, const at::Tensor& input, const c10d::ReduceOp& op) {
  require_parts(input, tutti_size(call.comm()), output);
  Flat in = call.read(input);
  const Flat out = call.write(output);
  if (out.data != in.data + tutti_rank(call.comm()) * out.bytes()) in = call.apart(in, out);
  call.run(tutti_reduce_scatter, tutti_ireduce_scatter, in.data, out.data, out.count, in.dtype, op_for(op, input));
}

}  // namespace

at::Tensor allocate(int64_t bytes) {
  void* data = nullptr;
  check(tutti_alloc(bytes, &data));
  return at::from_blob(data, {bytes}, tutti_free, at::TensorOptions(at::kByte));
}

Backend::Backend(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size, std::chrono::milliseconds timeout)
    : c10d::Backend(rank, size), group_(std::make_shared<Group>(join(*store, rank, size, timeout))), timeout_(timeout) {
  init();
}

Backend::~Backend() {
  try {
    Backend::shutdown();
  } catch (...) {  // there is nobody to tell
  }
}

void Backend::shutdown() {
  std::optional<pybind11::gil_scoped_release> released;
  if (Py_IsInitialized() && PyGILState_Check()) released.emplace();
  group_->close();
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  check(tutti_set_timeout(group_->comm().get(), timeout.count() > 0 ? timeout.count() : TUTTI_NO_TIMEOUT));
  timeout_ = timeout;
}

at::Tensor Backend::allocateTensor(long count, at::TensorOptions options) {
  return allocate(count * static_cast<int64_t>(options.dtype().itemsize())).view(options.dtype().toScalarType());
}

uint64_t Backend::counter(const std::string& name) const {
  uint64_t value = 0;
  check(tutti_counter(group_->comm().get(), name.c_str(), &value));
  return value;
}

template <class CallOptions, class Body>
Handle Backend::collective(OpType type, const CallOptions& options, at::TensorList results, Body body) {
  Call call(group_->comm(), !options.asyncOp && options.timeout.count() <= 0);
  body(call);
  ++collectives_;
  if (!call.blocking())
    return group_->adopt(c10::make_intrusive<Work>(type, std::move(call), results.vec(), options.timeout));
  call.deliver();
  return nullptr;
}

Handle Backend::barrier(const c10d::BarrierOptions& options) {
  return collective(OpType::BARRIER, options, {}, [](Call& call) { call.run(tutti_barrier, tutti_ibarrier); });
}

Handle Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return collective(OpType::BROADCAST, options, tensors, [&](Call& call) {
    const Flat all = options.rootRank == rank_ ? call.read(only(tensors)) : call.write(only(tensors));
    call.run(tutti_broadcast, tutti_ibroadcast, all.data, all.count, all.dtype, options.rootRank);
  });
}

Handle Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (only(tensors).is_sparse()) return allreduce_sparse(tensors, options);
  return collective(OpType::ALLREDUCE, options, tensors,
                    [&](Call& call) { allreduce_one(call, tensors[0], options.reduceOp); });
}

Handle Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  TORCH_CHECK_VALUE(options.reduceOp.op_ == c10d::ReduceOp::SUM, "tutti: sparse tensors can only be summed");
  return collective(OpType::_ALLREDUCE_SPARSE, options, tensors,
                    [&](Call& /*call*/) { sum_sparse(group_->comm(), only(tensors)); });
}

Handle Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  return collective(OpType::ALLREDUCE_COALESCED, options, tensors, [&](Call& call) {
    for (const at::Tensor& tensor : tensors) allreduce_one(call, tensor, options.reduceOp);
  });
}

Handle Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return collective(OpType::REDUCE, options, tensors, [&](Call& call) {
    const at::Tensor& tensor = only(tensors);
    const Flat all = options.rootRank == rank_ ? call.update(tensor) : call.read(tensor);
    call.run(tutti_reduce, tutti_ireduce, all.data, all.data, all.count, all.dtype, op_for(options.reduceOp, tensor),
             options.rootRank);
  });
}

Handle Backend::allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  return collective(OpType::ALLGATHER, options, only(outputs),
                    [&](Call& call) { allgather_list(call, outputs[0], only(inputs)); });
}

// There is a list of outputs for each rank, with a tensor for each input.
Handle Backend::allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  Tensors results;
  for (const Tensors& list : outputs) {
    require_length(list.size(), inputs.size());
    results.insert(results.end(), list.begin(), list.end());
  }
  return collective(OpType::ALLGATHER_COALESCED, options, results, [&](Call& call) {
    for (size_t index = 0; index < inputs.size(); ++index)
      allgather_list(call, c10::fmap(outputs, [&](const Tensors& list) { return list[index]; }), inputs[index]);
  });
}

Handle Backend::_allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) {
  return collective(OpType::_ALLGATHER_BASE, options, output,
                    [&](Call& call) { allgather_tensor(call, output, input); });
}

Handle Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::AllgatherOptions& options) {
  require_length(outputs.size(), inputs.size());
  return collective(OpType::COALESCED, options, outputs, [&](Call& call) {
    for (size_t index = 0; index < inputs.size(); ++index) allgather_tensor(call, outputs[index], inputs[index]);
  });
}

Handle Backend::reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) {
  return collective(OpType::REDUCE_SCATTER, options, outputs, [&](Call& call) {
    const at::Tensor& output = only(outputs);
    require_length(only(inputs).size(), size_);
    require_parts(inputs[0][rank_], 1, output);
    const Flat in = call.read(inputs[0], output), out = call.write(output);
    const std::vector<size_t> counts = counts_of(inputs[0]);
    const tutti_op op = op_for(options.reduceOp, output);
    if (all_equal(counts))
      return call.run(tutti_reduce_scatter, tutti_ireduce_scatter, in.data, out.data, out.count, in.dtype, op);
    call.run(tutti_reduce_scatterv, tutti_ireduce_scatterv, in.data, out.data, counts.data(), in.dtype, op);
  });
}

Handle Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input, const c10d::ReduceScatterOptions& options) {
  return collective(OpType::_REDUCE_SCATTER_BASE, options, output,
                    [&](Call& call) { reduce_scatter_tensor(call, output, input, options.reduceOp); });
}

Handle Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                const c10d::ReduceScatterOptions& options) {
  require_length(outputs.size(), inputs.size());
  return collective(OpType::COALESCED, options, outputs, [&](Call& call) {
    for (size_t index = 0; index < inputs.size(); ++index)
      reduce_scatter_tensor(call, outputs[index], inputs[index], options.reduceOp);
  });
}

Handle Backend::gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  const bool root = options.rootRank == rank_;
  const at::TensorList parts = root ? at::TensorList(only(outputs)) : at::TensorList();
  return collective(OpType::GATHER, options, parts, [&](Call& call) {
    if (root) require_equal_parts(parts, size_, only(inputs));
    const Flat in = call.read(only(inputs)), out = root ? call.write(parts, inputs[0]) : Flat{};
    call.run(tutti_gather, tutti_igather, in.data, out.data, in.count, in.dtype, options.rootRank);
  });
}

Handle Backend::scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) {
  return collective(OpType::SCATTER, options, outputs, [&](Call& call) {
    const bool root = options.rootRank == rank_;
    if (root) require_equal_parts(only(inputs), size_, only(outputs));
    const Flat out = call.write(only(outputs)), in = root ? call.read(inputs[0], outputs[0]) : Flat{};
    call.run(tutti_scatter, tutti_iscatter, in.data, out.data, out.count, out.dtype, options.rootRank);
  });
}

// Both forms of all-to-all always give counts, because a rank whose own parts are equal cannot tell that all are.
Handle Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  require_length(inputs.size(), size_);
  require_length(outputs.size(), size_);
  return collective(OpType::ALLTOALL, options, outputs, [&](Call& call) {
    const Flat in = call.read(inputs, inputs[0]), out = call.write(outputs, inputs[0]);
    call.run(tutti_alltoallv, tutti_ialltoallv, in.data, counts_of(inputs).data(), nullptr, out.data,
             counts_of(outputs).data(), nullptr, in.dtype);
  });
}

Handle Backend::alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                              std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) {
  require_one_type(input, output);
  return collective(OpType::ALLTOALL_BASE, options, output, [&](Call& call) {
    const Flat out = call.write(output), in = call.apart(call.read(input), out);
    call.run(tutti_alltoallv, tutti_ialltoallv, in.data, split_counts(input, input_rows, size_).data(), nullptr,
             out.data, split_counts(output, output_rows, size_).data(), nullptr, in.dtype);
  });
}

Handle Backend::send(Tensors& tensors, int peer, int tag) {
  Call call(group_->comm(), false);
  const Flat in = call.read(only(tensors));
  call.run(tutti_send, tutti_isend, in.data, in.count, in.dtype, peer, tag);
  return group_->adopt(c10::make_intrusive<Work>(OpType::SEND, std::move(call), tensors, kNoTimeout));
}

Handle Backend::recv(Tensors& tensors, int peer, int tag) {
  Call call(group_->comm(), false);
  const Flat out = call.write(only(tensors));
  call.run(tutti_recv, tutti_irecv, out.data, out.count, out.dtype, peer, tag);
  return group_->adopt(c10::make_intrusive<Work>(OpType::RECV, std::move(call), tensors, kNoTimeout, peer));
}

Handle Backend::recvAnysource(Tensors& tensors, int tag) {
  TORCH_CHECK_VALUE(tag >= 0, "tutti: the tag is ", tag, "; it must be 0 or more");
  Call call(group_->comm(), false);
  const Work::Wildcard wildcard{call.write(only(tensors)), tag, timeout_};
  return group_->adopt(c10::make_intrusive<Work>(std::move(call), tensors, wildcard));
}

}  // namespace tutti::pytorch
