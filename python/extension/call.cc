#include "python/extension/call.h"

#include <ATen/MemoryOverlap.h>

namespace tutti::pytorch {
namespace {

// Copies are no part of the model: autograd must not record them, or refuse them for a parameter.
using Unrecorded = at::AutoDispatchBelowADInplaceOrView;

std::optional<tutti_dtype> dtype_of(const at::Tensor& tensor) {
  switch (c10::toRealValueType(tensor.scalar_type())) {
    case at::kFloat: return TUTTI_FLOAT32;
    case at::kDouble: return TUTTI_FLOAT64;
    case at::kHalf: return TUTTI_FLOAT16;
    case at::kBFloat16: return TUTTI_BFLOAT16;
    case at::kChar: return TUTTI_INT8;
    case at::kShort: return TUTTI_INT16;
    case at::kInt: return TUTTI_INT32;
    case at::kLong: return TUTTI_INT64;
    case at::kByte: return TUTTI_UINT8;
    case at::kUInt16: return TUTTI_UINT16;
    case at::kUInt32: return TUTTI_UINT32;
    case at::kUInt64: return TUTTI_UINT64;
    case at::kBool: return TUTTI_BOOL;
    default: return {};
  }
}

void require_dense(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(tensor.is_cpu(), "tutti: a tensor is on ", tensor.device(),
                    ", and the backend takes only CPU tensors; move it with .cpu()");
  TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
                    "tutti: this call takes only dense tensors, and was given a ", tensor.toString());
}

bool usable_as_it_is(const at::Tensor& tensor) {
  require_dense(tensor);
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

// A buffer for the tensors, and a view of it in the shape of each.
std::pair<at::Tensor, std::vector<at::Tensor>> buffer_for(at::TensorList tensors, const at::Tensor& like) {
  require_dense(like);
  int64_t total = 0;
  for (const at::Tensor& tensor : tensors) {
    require_dense(tensor);
    TORCH_CHECK_VALUE(tensor.dtype() == like.dtype(), "tutti: the tensors of one call have the types ", like.dtype(),
                      " and ", tensor.dtype());
    total += tensor.numel();
  }
  const at::Tensor buffer = at::empty({total}, like.options());
  std::vector<at::Tensor> views;
  for (int64_t start = 0; const at::Tensor& tensor : tensors) {
    views.push_back(buffer.narrow(0, start, tensor.numel()).view(tensor.sizes()));
    start += tensor.numel();
  }
  return {buffer, views};
}

}  // namespace

size_t count_of(const at::Tensor& tensor) {
  return tensor.numel() * tensor.itemsize() / tutti_dtype_size(dtype_of(tensor).value_or(TUTTI_UINT8));
}

std::vector<size_t> counts_of(at::TensorList tensors) { return c10::fmap(tensors, count_of); }

tutti_op op_for(const c10d::ReduceOp& op, const at::Tensor& tensor) {
  using Op = c10d::ReduceOp;
  TORCH_CHECK_VALUE(dtype_of(tensor), "tutti: cannot reduce a tensor of ", tensor.dtype());
  TORCH_CHECK_VALUE(!tensor.is_complex() || op.op_ == Op::SUM || op.op_ == Op::AVG,
                    "tutti: complex tensors can only be summed or averaged");
  const bool truth = tensor.scalar_type() == at::kBool;
  switch (op.op_) {
    case Op::SUM: return truth ? TUTTI_LOR : TUTTI_SUM;
    case Op::AVG: return TUTTI_AVG;
    case Op::PRODUCT: return truth ? TUTTI_LAND : TUTTI_PROD;
    case Op::MIN: return truth ? TUTTI_LAND : TUTTI_MIN;
    case Op::MAX: return truth ? TUTTI_LOR : TUTTI_MAX;
    case Op::BAND: return TUTTI_BAND;
    case Op::BOR: return TUTTI_BOR;
    case Op::BXOR: return TUTTI_BXOR;
    default: C10_THROW_ERROR(ValueError, "tutti: PREMUL_SUM is not supported; multiply, and then sum");
  }
}

Flat Call::hold(const at::Tensor& contiguous) {
  held_.push_back(contiguous);
  return {static_cast<std::byte*>(contiguous.data_ptr()), count_of(contiguous),
          dtype_of(contiguous).value_or(TUTTI_UINT8)};
}

Flat Call::read(const at::Tensor& tensor) { return usable_as_it_is(tensor) ? hold(tensor) : read({tensor}, tensor); }

Flat Call::expose(const at::Tensor& tensor, bool filled) {
  if (usable_as_it_is(tensor)) return hold(tensor);
  const Flat flat = write({tensor}, tensor);
  const Unrecorded unrecorded;
  if (filled) deliveries_.back().from.copy_(tensor);
  return flat;
}

Flat Call::read(at::TensorList tensors, const at::Tensor& like) {
  const Unrecorded unrecorded;
  const auto [buffer, views] = buffer_for(tensors, like);
  for (size_t index = 0; index < tensors.size(); ++index) views[index].copy_(tensors[index]);
  return hold(buffer);
}

Flat Call::write(at::TensorList tensors, const at::Tensor& like) {
  const Unrecorded unrecorded;
  const auto [buffer, views] = buffer_for(tensors, like);
  for (size_t index = 0; index < tensors.size(); ++index) {
    TORCH_CHECK_VALUE(at::has_internal_overlap(tensors[index]) != at::MemOverlap::Yes,
                      "tutti: elements of an output share their memory, as after expand(); clone it first");
    deliveries_.push_back({tensors[index], views[index]});
  }
  return hold(buffer);
}

Flat Call::apart(Flat in, Flat out) {
  if (in.data >= out.data + out.bytes() || out.data >= in.data + in.bytes()) return in;
  std::byte* copy = hold(at::empty({static_cast<int64_t>(in.bytes())}, at::kByte)).data;
  std::copy_n(in.data, in.bytes(), copy);
  return {copy, in.count, in.dtype};
}

void Call::deliver() {
  for (const Delivery& delivery : deliveries_) {
    const Unrecorded unrecorded;
    delivery.to.copy_(delivery.from);
  }
}

}  // namespace tutti::pytorch
