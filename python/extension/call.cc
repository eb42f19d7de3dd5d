#include "python/extension/call.h"

#include <c10/util/strides.h>

namespace tutti::pytorch {
namespace {

constexpr size_t kWidestBuffer = size_t{1} << 39;  // Tutti takes offsets of 40 bits

// The lowest address of the tensors, if they can all be named by offsets from it and share no memory. On a GPU they
// are always packed, since one copy must not span two allocations.
std::byte* common_base(at::TensorList tensors, at::TensorList others) {
  std::vector<Flat> parts;
  size_t total = 0;
  for (const at::Tensor& tensor : tensors) {
    if (!is_flat(tensor) || !tensor.is_cpu()) return nullptr;
    if (tensor.numel()) total += parts.emplace_back(flat_of(tensor)).bytes();
  }
  if (total < kLargePart * tensors.size()) return nullptr;
  std::ranges::sort(parts, {}, &Flat::data);
  std::byte* const base = parts[0].data;
  for (const std::byte* end = base; const Flat& part : parts) {
    const size_t offset = part.data - base;
    if (part.data < end || offset % tutti_dtype_size(part.dtype) || offset >= kWidestBuffer) return nullptr;
    end = part.data + part.bytes();
  }
  for (const at::Tensor& other : others) {
    if (!is_flat(other)) continue;
    const Flat theirs = flat_of(other);
    const auto next =
        std::ranges::upper_bound(parts, theirs.data, {}, [](Flat part) { return part.data + part.bytes(); });
    if (next != parts.end() && next->overlaps(theirs)) return nullptr;
  }
  return base;
}

}  // namespace

Flat TensorCall::hold(const at::Tensor& flat) {
  gpu_.note(flat);
  return flat_of(held_.emplace_back(flat));
}

at::Tensor TensorCall::holder_of(Flat flat) const {
  return *std::ranges::find_if(held_, [&](const at::Tensor& held) {
    return held.data_ptr() == flat.data && held.nbytes() == flat.bytes() && dtype_for(held) == flat.dtype;
  });
}

void TensorCall::add(Prepare prepare) {
  if (gpu_) gpu_.follow_current_stream();
  if (!gpu_ || !blocking_) return unstarted_.push_back(std::move(prepare));
  check(start_one(comm_.get(), prepare));
  check(tutti_wait(requests_.back().get()));
}

tutti_status TensorCall::start_one(tutti_comm* comm, const Prepare& prepare) {
  tutti_request* made = nullptr;
  tutti_status status = prepare(comm, &made);
  Request request(made, tutti_request_free);
  if (status == TUTTI_OK && timeout_ms_) status = tutti_request_set_timeout(made, timeout_ms_);
  if (status == TUTTI_OK && gpu_) status = tutti_request_set_stream(made, gpu_.native_stream());
  if (status == TUTTI_OK) status = tutti_start(made);
  if (status == TUTTI_OK) requests_.push_back(std::move(request));
  return status;
}

Flat TensorCall::read(const at::Tensor& tensor) { return is_flat(tensor) ? hold(tensor) : read({tensor}, tensor); }

Flat TensorCall::expose(const at::Tensor& tensor, bool filled) {
  return is_flat(tensor) ? hold(tensor) : pack({tensor}, tensor, filled, true);
}

Flat TensorCall::pack(at::TensorList tensors, const at::Tensor& like, bool filled, bool delivered) {
  const Unrecorded unrecorded;
  require_dense(like);
  int64_t total = 0;
  for (const at::Tensor& tensor : tensors) {
    require_dense(tensor);
    require_one_type(like, tensor);
    total += tensor.numel();
  }
  const at::Tensor buffer = at::empty({total}, like.options());
  for (int64_t start = 0; const at::Tensor& tensor : tensors) {
    const at::Tensor view = buffer.as_strided(tensor.sizes(), c10::contiguous_strides(tensor.sizes()), start);
    if (filled) view.copy_(tensor);
    if (delivered) copy_afterwards(tensor, view);
    start += tensor.numel();
  }
  return hold(buffer);
}

Parts TensorCall::spread(at::TensorList tensors, at::TensorList others, bool written) {
  for (const at::Tensor& tensor : tensors) require_one_type(others[0], tensor);
  std::byte* const base = common_base(tensors, others);
  const size_t* counts = keep(c10::fmap(tensors, count_of));
  if (!base) return {pack(tensors, others[0], !written, written).data, counts};
  const auto offset = [&](const at::Tensor& tensor) -> size_t {
    const Flat part = hold(tensor);
    return part.count ? (part.data - base) / tutti_dtype_size(part.dtype) : 0;
  };
  return {base, counts, keep(c10::fmap(tensors, offset))};
}

Flat TensorCall::apart(Flat in, Flat out) {
  if (!in.overlaps(out)) return in;
  const at::Tensor input = holder_of(in);
  return {read({input}, input).data, in.count, in.dtype};
}

void TensorCall::copy_afterwards(const at::Tensor& to, const at::Tensor& from) {
  if (!to.is_sparse()) require_dense(to), require_writable(to);
  gpu_.note(to);
  deliveries_.push_back({to, from});
}

tutti_op TensorCall::op(const c10d::ReduceOp& op, const at::Tensor& like, Flat result) {
  Op found = op_for(op, like);
  if (result.count && averages_integers(op, like)) sums_to_average_.push_back(holder_of(result));
  op_ = std::move(found.owner);
  return found.id;
}

void TensorCall::receive(Flat into, int source, int tag) {
  run(tutti_recv_bytes, tutti_recv_bytes_init, into.data, into.bytes(), source, tag, &envelope_);
}

void TensorCall::then(std::function<void(TensorCall&)> describe) { sequel_ = std::move(describe); }

std::exception_ptr TensorCall::start(std::atomic<uint64_t>& sequels, Timeout timeout) {
  timeout_ms_ = std::max<int64_t>(timeout.count(), 0);
  const Comm comm = std::move(comm_);
  tutti_status status = TUTTI_OK;
  try {
    if (sequel_ && !sequel_comm_) sequel_comm_ = duplicate(comm, ++sequels);
    for (const Prepare& prepare : std::exchange(unstarted_, {}))
      if ((status = start_one(comm.get(), prepare))) std::rethrow_exception(error_of(status));
  } catch (...) {
    start_error_ = std::current_exception();
  }
  return status == TUTTI_ERR_ARGUMENT && requests_.empty() ? start_error_ : nullptr;
}

bool TensorCall::ended(Until end) const {
  return std::ranges::all_of(requests_, [&](const Request& request) {
    int done = 1;
    if (end == Until::max()) {
      tutti_wait(request.get());
    } else if (const Timeout left = std::chrono::ceil<Timeout>(end - Until::clock::now()); left <= Timeout::zero()) {
      tutti_test(request.get(), &done);
    } else {
      tutti_request_set_timeout(request.get(), TUTTI_NO_TIMEOUT);
      tutti_wait_for(request.get(), left.count(), &done);
      tutti_request_set_timeout(request.get(), timeout_ms_);
    }
    return done != 0;
  });
}

std::shared_ptr<TensorCall> TensorCall::deliver() {
  for (const Request& request : requests_)
    if (const auto error = error_of(tutti_wait(request.get()))) std::rethrow_exception(error);
  if (start_error_) std::rethrow_exception(start_error_);
  if (deliveries_.empty() && sums_to_average_.empty() && !sequel_) return nullptr;
  const Unrecorded unrecorded;
  const auto fill_outputs = [&] {
    for (const at::Tensor& sum : sums_to_average_) divide(sum, size);
    for (const Delivery& delivery : deliveries_) delivery.to.copy_(delivery.from);
  };
  gpu_ ? gpu_.finish(fill_outputs) : fill_outputs();
  if (!sequel_) return nullptr;
  auto next = std::make_shared<TensorCall>(sequel_comm_, false);
  next->sequel_comm_ = sequel_comm_;
  sequel_(*next);
  return next;
}

void TensorCall::abort_sequel() const {
  if (sequel_comm_) tutti_abort(sequel_comm_.get());
}

}  // namespace tutti::pytorch
