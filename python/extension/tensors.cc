#include "python/extension/tensors.h"

#include <ATen/EmptyTensor.h>

#include "python/extension/errors.h"

namespace tutti::pytorch {
namespace {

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

// True if each dimension steps over all that the finer ones reach. Dimensions that interleave count as overlapping.
bool elements_are_apart(const at::Tensor& tensor) {
  std::vector<std::pair<int64_t, int64_t>> dimensions;
  for (int64_t index = 0; index < tensor.dim(); ++index)
    if (tensor.size(index) > 1) dimensions.emplace_back(tensor.stride(index), tensor.size(index));
  std::ranges::sort(dimensions);
  for (int64_t reach = 0; const auto& [stride, size] : dimensions) {
    if (stride <= reach) return false;
    reach += stride * (size - 1);
  }
  return true;
}

// The last one is kept, because Tutti plans anew for every new op.
Op scaled_sum(const c10d::ReduceOp& op) {
  const auto* given = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  TORCH_CHECK_VALUE(given, "tutti: PREMUL_SUM lacks its factor");
  const double factor = given->tensor_factor.defined() ? given->tensor_factor.item<double>() : given->double_factor;
  thread_local std::pair<double, Op> last{};
  if (!last.second.owner || last.first != factor) {
    tutti_op id = 0;
    check(tutti_op_create_scaled_sum(factor, &id));
    const auto destroy = [](const tutti_op* owned) { tutti_op_destroy(*owned), delete owned; };
    last = {factor, {id, {new tutti_op(id), destroy}}};
  }
  return last.second;
}

}  // namespace

bool is_flat(const at::Tensor& tensor) {
  require_dense(tensor);
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor();
}

tutti_dtype dtype_for(const at::Tensor& tensor) { return dtype_of(tensor).value_or(TUTTI_UINT8); }

Flat flat_of(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), count_of(tensor), dtype_for(tensor)};
}

size_t count_of(const at::Tensor& tensor) {
  return tensor.numel() * tensor.itemsize() / tutti_dtype_size(dtype_for(tensor));
}

void require_dense(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(tensor.is_cpu() || tensor.is_cuda(), "tutti: a tensor is on ", tensor.device(),
                    ", and the backend takes only CPU and CUDA tensors; move it with .cpu()");
  TORCH_CHECK_VALUE(tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized(),
                    "tutti: this call takes only dense tensors, and was given a ", tensor.toString());
  if (tensor._is_zerotensor()) return;
  const size_t needed =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  TORCH_CHECK_VALUE(tensor.numel() == 0 || needed <= tensor.storage().nbytes(), "tutti: a tensor needs ", needed,
                    " bytes, but its storage has been resized to ", tensor.storage().nbytes());
}

void require_writable(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(!tensor._is_zerotensor(), "tutti: an output is a ZeroTensor, which has no memory; clone it first");
  TORCH_CHECK_VALUE(tensor.numel() == 0 || elements_are_apart(tensor),
                    "tutti: elements of an output share their memory, as after expand() or unfold(); clone it first");
}

void require_one_type(const at::Tensor& one, const at::Tensor& other) {
  TORCH_CHECK_VALUE(one.dtype() == other.dtype(), "tutti: the tensors of one call have the types ", one.dtype(),
                    " and ", other.dtype());
}

Op op_for(const c10d::ReduceOp& op, const at::Tensor& tensor) {
  using enum c10d::ReduceOp::RedOpType;
  TORCH_CHECK_VALUE(dtype_of(tensor), "tutti: cannot reduce a tensor of ", tensor.dtype());
  TORCH_CHECK_VALUE(!tensor.is_complex() || op.op_ == SUM || op.op_ == AVG || op.op_ == PREMUL_SUM,
                    "tutti: complex tensors can only be summed or averaged");
  const bool truth = tensor.scalar_type() == at::kBool;
  switch (op.op_) {
    case SUM: return {truth ? TUTTI_LOR : TUTTI_SUM};
    case AVG: return {averages_integers(op, tensor) ? TUTTI_SUM : TUTTI_AVG};
    case PRODUCT: return {truth ? TUTTI_LAND : TUTTI_PROD};
    case MIN: return {truth ? TUTTI_LAND : TUTTI_MIN};
    case MAX: return {truth ? TUTTI_LOR : TUTTI_MAX};
    case BAND: return {TUTTI_BAND};
    case BOR: return {TUTTI_BOR};
    case BXOR: return {TUTTI_BXOR};
    case PREMUL_SUM: return scaled_sum(op);
    default: C10_THROW_ERROR(ValueError, c10::str("tutti: ", static_cast<int>(op.op_), " is not a reduction"));
  }
}

bool averages_integers(const c10d::ReduceOp& op, const at::Tensor& tensor) {
  return op.op_ == c10d::ReduceOp::AVG && c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/false);
}

// In int64, since PyTorch divides no wide unsigned type, and a narrow one may not hold the divisor.
void divide(const at::Tensor& integers, int divisor) {
  if (integers.scalar_type() != at::kUInt64) return void(integers.copy_(integers.to(at::kLong).div(divisor, "trunc")));
  // Half of the value fits, and gives all of the quotient but its last bit.
  const at::Tensor bits = integers.view(at::kLong);
  const at::Tensor even = bits.bitwise_right_shift(1).bitwise_and_(INT64_MAX).div_(divisor, "trunc").mul_(2);
  bits.copy_(even + (bits - even * divisor).ge(divisor));
}

void fold(const c10d::ReduceOp& op, const at::Tensor& into, const at::Tensor& other) {
  using enum c10d::ReduceOp::RedOpType;
  const Unrecorded unrecorded;
  switch (op.op_) {
    case PRODUCT: into.mul_(other); break;
    case MIN: into.copy_(at::minimum(into, other)); break;
    case MAX: into.copy_(at::maximum(into, other)); break;
    case BAND: into.bitwise_and_(other); break;
    case BOR: into.bitwise_or_(other); break;
    case BXOR: into.bitwise_xor_(other); break;
    default: into.add_(other);
  }
}

}  // namespace tutti::pytorch
