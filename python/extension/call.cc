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

Flat Call::hold(const at::Tensor& flat) {
  gpu_.note(flat);
  return flat_of(held_.emplace_back(flat));
}

void Call::add(Start start) {
  if (!gpu_) return unstarted_.push_back(std::move(start));
  gpu_.follow_current_stream();
  Start ordered = [this, start = std::move(start)](tutti_comm* comm, tutti_request** request) {
    return gpu_.start(comm, [&] { return start(comm, request); });
  };
  if (!blocking_) return unstarted_.push_back(std::move(ordered));
  tutti_request* request = nullptr;
  check(ordered(comm_.get(), &request));
  check(tutti_wait(requests_.emplace_back(request, tutti_request_free).get()));
}

Flat Call::read(const at::Tensor& tensor) { return is_flat(tensor) ? hold(tensor) : read({tensor}, tensor); }

Flat Call::expose(const at::Tensor& tensor, bool filled) {
  return is_flat(tensor) ? hold(tensor) : pack({tensor}, tensor, filled, true);
}

Flat Call::pack(at::TensorList tensors, const at::Tensor& like, bool filled, bool delivered) {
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

Parts Call::spread(at::TensorList tensors, at::TensorList others, bool written) {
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

Flat Call::apart(Flat in, Flat out) {
  if (!in.overlaps(out)) return in;
  const auto is_input = [&](const at::Tensor& held) {
    return held.data_ptr() == in.data && held.nbytes() == in.bytes();
  };
  const at::Tensor input = *std::ranges::find_if(held_, is_input);
  return {read({input}, input).data, in.count, in.dtype};
}

void Call::copy_afterwards(const at::Tensor& to, const at::Tensor& from) {
  if (!to.is_sparse()) require_dense(to), require_writable(to);
  gpu_.note(to);
  deliveries_.push_back({to, from});
}

tutti_op Call::op(const c10d::ReduceOp& op, const at::Tensor& tensor) {
  Op found = op_for(op, tensor);
  op_ = std::move(found.owner);
  return found.id;
}

void Call::receive(Flat into, int source, int tag) {
  run(tutti_recv_bytes, tutti_irecv_bytes, into.data, into.bytes(), source, tag, &envelope_);
}

void Call::then(std::function<void(Call&)> describe) { sequel_ = std::move(describe); }

std::exception_ptr Call::start(std::atomic<uint64_t>& sequels) {
  const Comm comm = std::move(comm_);
  tutti_status status = TUTTI_OK;
  try {
    if (sequel_ && !sequel_comm_) sequel_comm_ = duplicate(comm, ++sequels);
    for (const auto& start_one : std::exchange(unstarted_, {})) {
      tutti_request* request = nullptr;
      if ((status = start_one(comm.get(), &request))) std::rethrow_exception(error_of(status));
      requests_.emplace_back(request, tutti_request_free);
    }
  } catch (...) {
    start_error_ = std::current_exception();
  }
  return status == TUTTI_ERR_ARGUMENT && requests_.empty() ? start_error_ : nullptr;
}

bool Call::ended(bool block) const {
  return std::ranges::all_of(requests_, [&](const Request& request) {
    int done = 1;
    block ? tutti_wait(request.get()) : tutti_test(request.get(), &done);
    return done != 0;
  });
}

std::shared_ptr<Call> Call::deliver() {
  for (const Request& request : requests_)
    if (const auto error = error_of(tutti_wait(request.get()))) std::rethrow_exception(error);
  if (start_error_) std::rethrow_exception(start_error_);
  if (deliveries_.empty() && !sequel_) return nullptr;
  const Unrecorded unrecorded;
  const auto fill_outputs = [&] {
    for (const Delivery& delivery : deliveries_) delivery.to.copy_(delivery.from);
  };
  gpu_ ? gpu_.finish(fill_outputs) : fill_outputs();
  if (!sequel_) return nullptr;
  auto next = std::make_shared<Call>(sequel_comm_, false);
  next->sequel_comm_ = sequel_comm_;
  sequel_(*next);
  return next;
}

void Call::abort_sequel() const {
  if (sequel_comm_) tutti_abort(sequel_comm_.get());
}

}  // namespace tutti::pytorch
