// One call of PyTorch's as calls of Tutti's, with the tensors that they use.
//
// Tutti works on the tensor's own memory where that is contiguous, and otherwise on a copy that deliver() hands back.
#pragma once

#include <ATen/ATen.h>

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "python/extension/errors.h"
#include "python/extension/join.h"

namespace tutti::pytorch {

// Contiguous elements. A complex number is two of them, and a type that Tutti lacks is its bytes.
struct Flat {
  std::byte* data = nullptr;
  size_t count = 0;
  tutti_dtype dtype = TUTTI_UINT8;

  size_t bytes() const { return count * tutti_dtype_size(dtype); }
};

size_t count_of(const at::Tensor& tensor);
std::vector<size_t> counts_of(at::TensorList tensors);
tutti_op op_for(const c10d::ReduceOp& op, const at::Tensor& tensor);

class Call {
 public:
  Call(Comm comm, bool blocking) : comm_(std::move(comm)), blocking_(blocking) {}

  Flat read(const at::Tensor& tensor);
  Flat write(const at::Tensor& tensor) { return expose(tensor, false); }
  Flat update(const at::Tensor& tensor) { return expose(tensor, true); }
  // The tensors one after another, which must have the type of `like`.
  Flat read(at::TensorList tensors, const at::Tensor& like);
  Flat write(at::TensorList tensors, const at::Tensor& like);
  // Copies an input that overlaps the output.
  Flat apart(Flat in, Flat out);

  // Makes a call of Tutti's, in one form or the other.
  template <class Blocking, class Nonblocking, class... Arguments>
  void run(Blocking blocking, Nonblocking nonblocking, Arguments... arguments) {
    if (blocking_) return check(blocking(comm(), arguments...));
    tutti_request* request = nullptr;
    check(nonblocking(comm(), arguments..., &request));
    requests_.emplace_back(request, tutti_request_free);
  }
  void deliver();

  using Request = std::unique_ptr<tutti_request, decltype(&tutti_request_free)>;
  const std::vector<Request>& requests() const { return requests_; }
  tutti_comm* comm() const { return comm_.get(); }
  bool blocking() const { return blocking_; }

 private:
  Flat hold(const at::Tensor& contiguous);
  Flat expose(const at::Tensor& tensor, bool filled);

  struct Delivery {
    at::Tensor to, from;
  };

  Comm comm_;
  bool blocking_;
  c10::SmallVector<at::Tensor, 2> held_;
  std::vector<Delivery> deliveries_;
  std::vector<Request> requests_;  // last, so that they end before their buffers go
};

}  // namespace tutti::pytorch
