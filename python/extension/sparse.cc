#include "python/extension/sparse.h"

namespace tutti::pytorch {
namespace {

// Every rank's rows, in rank order.
at::Tensor gather_rows(const Comm& comm, const at::Tensor& mine, const std::vector<int64_t>& rows) {
  std::vector<int64_t> shape = mine.sizes().vec();
  shape[0] = c10::sum_integers(rows);
  at::Tensor all = at::empty(shape, mine.options());
  Call call(comm, true);
  const Flat in = call.read(mine), out = call.write(all);
  check(
      tutti_allgatherv(comm.get(), in.data, out.data, counts_of(all.split_with_sizes(rows)).data(), nullptr, in.dtype));
  return all;
}

}  // namespace

void sum_sparse(const Comm& comm, const at::Tensor& tensor) {
  const at::NoGradGuard no_grad;
  const at::Tensor mine = tensor.coalesce();
  const int64_t entries = mine._nnz();
  std::vector<int64_t> rows(tutti_size(comm.get()));
  check(tutti_allgather(comm.get(), &entries, rows.data(), 1, TUTTI_INT64));
  const at::Tensor indices = gather_rows(comm, mine._indices().t(), rows).t();
  const at::Tensor values = gather_rows(comm, mine._values(), rows);
  // Another rank may have taken its indices from a larger shape.
  at::_validate_sparse_coo_tensor_args(indices, values, tensor.sizes());
  tensor.copy_(at::sparse_coo_tensor(indices, values, tensor.sizes(), tensor.options()).coalesce());
}

}  // namespace tutti::pytorch
