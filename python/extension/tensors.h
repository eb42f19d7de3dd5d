// What Tutti makes of a tensor, and of PyTorch's ops. Whatever it cannot take is a ValueError.
#pragma once

#include <ATen/ATen.h>
#include <tutti/tutti.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

namespace tutti::pytorch {

// Copies are no part of the model: autograd must not record them, or refuse them for a parameter.
using Unrecorded = at::AutoDispatchBelowADInplaceOrView;

// Contiguous elements. A complex number is two of them, and a type that Tutti lacks is its bytes.
struct Flat {
  std::byte* data = nullptr;
  size_t count = 0;
  tutti_dtype dtype = TUTTI_UINT8;

  size_t bytes() const { return count * tutti_dtype_size(dtype); }
  bool overlaps(const Flat& other) const { return data < other.data + other.bytes() && other.data < data + bytes(); }
};

// Whether the tensor's memory is simply its values, in order. Only then does it have a Flat.
bool is_flat(const at::Tensor& tensor);
Flat flat_of(const at::Tensor& tensor);
tutti_dtype dtype_for(const at::Tensor& tensor);
size_t count_of(const at::Tensor& tensor);

void require_dense(const at::Tensor& tensor);
void require_writable(const at::Tensor& tensor);
void require_one_type(const at::Tensor& one, const at::Tensor& other);

// The op of a reduction. A scaled sum lasts as long as a copy of this does.
struct Op {
  tutti_op id;
  std::shared_ptr<const tutti_op> owner{};
};
Op op_for(const c10d::ReduceOp& op, const at::Tensor& tensor);
// As in NCCL, that is a sum in the tensor's own type, which is then divided, rounding towards zero.
bool averages_integers(const c10d::ReduceOp& op, const at::Tensor& tensor);
void divide(const at::Tensor& integers, int divisor);
// Combines two of this rank's own tensors.
void fold(const c10d::ReduceOp& op, const at::Tensor& into, const at::Tensor& other);

}  // namespace tutti::pytorch
