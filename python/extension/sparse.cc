#include "python/extension/sparse.h"

#include <c10/util/hash.h>

namespace tutti::pytorch {
namespace {

// Every rank's rows, in rank order.
at::Tensor gather_rows(TensorCall& call, const at::Tensor& mine, const std::vector<int64_t>& rows) {
  std::vector<int64_t> shape = mine.sizes().vec();
  shape[0] = c10::sum_integers(rows);
  at::Tensor all = at::empty(shape, mine.options());
  const Flat in = call.read(mine), out = call.write(all);
  const size_t* counts = call.keep(c10::fmap(all.split_with_sizes(rows), count_of));
  call.run(tutti_allgatherv, tutti_allgatherv_init, in.data, out.data, counts, nullptr, in.dtype);
  return all;
}

// `headers` has a row for each rank: its number of entries, and a digest of its tensor's shape and type.
void exchange(TensorCall& call, const at::Tensor& mine, const at::Tensor& headers,
              const std::vector<at::Tensor>& outputs) {
  const auto header = headers.accessor<int64_t, 2>();
  std::vector<int64_t> rows;
  for (int rank = 0; rank < call.size; ++rank) {
    TORCH_CHECK_WITH(DistBackendError, header[rank][1] == header[0][1],
                     "tutti: the sparse tensors of the group's rank 0 ", "and rank ", rank,
                     " differ in shape, type or number of sparse dimensions");
    rows.push_back(header[rank][0]);
  }
  const at::Tensor indices = gather_rows(call, mine._indices().t(), rows).t();
  const at::Tensor values = gather_rows(call, mine._values(), rows);
  call.then([=](TensorCall& last) {
    const at::Tensor sum = at::sparse_coo_tensor(indices, values, mine.sizes(), mine.options()).coalesce();
    for (const at::Tensor& output : outputs) last.copy_afterwards(output, sum);
  });
}

}  // namespace

void sum_sparse(TensorCall& call, at::TensorList tensors) {
  TORCH_CHECK_VALUE(std::ranges::none_of(tensors, &at::Tensor::is_cuda),
                    "tutti: sparse tensors can only be summed on the CPU; move them with .cpu()");
  const Unrecorded unrecorded;
  at::Tensor mine = tensors[0];
  for (const at::Tensor& other : tensors.slice(1)) mine = mine + other;
  mine = mine.coalesce();
  require_dense(mine._values());
  const size_t digest = c10::get_hash(mine.sizes(), mine.sparse_dim(), mine.scalar_type());
  const at::Tensor headers = at::empty({call.size, 2}, at::kLong);
  const Flat in = call.read(at::tensor({mine._nnz(), static_cast<int64_t>(digest)})), out = call.write(headers);
  call.run(tutti_allgather, tutti_allgather_init, in.data, out.data, in.count, in.dtype);
  call.then([=, outputs = tensors.vec()](TensorCall& next) { exchange(next, mine, headers, outputs); });
}

}  // namespace tutti::pytorch
