// A collective call as the program made it, whatever its form and binding.
#pragma once

#include <array>
#include <string>

#include "lib/base/mpi_calls.h"
#include "lib/mpi/preload/abi/host.h"

namespace tutti::preload {

// clang-format off
enum class CallKind : uint8_t {  // in the order of core::kMpiCollectives
  barrier, bcast, allgather, gather, scatter, alltoall,
  allgatherv, gatherv, scatterv, alltoallv, alltoallw,
  allreduce, reduce, scan, exscan, reduce_scatter_block, reduce_scatter,
  neighbor_allgather, neighbor_allgatherv, neighbor_alltoall, neighbor_alltoallv, neighbor_alltoallw
};
// clang-format on

constexpr const char* name_of(CallKind kind) { return core::kMpiCollectives.at(static_cast<size_t>(kind)); }
constexpr bool is_varied(CallKind kind) { return kind >= CallKind::allgatherv && kind <= CallKind::alltoallw; }
constexpr bool is_reduction(CallKind kind) { return kind >= CallKind::allreduce && kind <= CallKind::reduce_scatter; }
// With no data, the MPIs return from these at once, so a program works in which only some ranks make the call.
constexpr bool may_be_skipped(CallKind kind) {
  return (kind >= CallKind::bcast && kind <= CallKind::allgatherv) || kind == CallKind::reduce;
}
constexpr bool is_neighborhood(CallKind kind) { return kind >= CallKind::neighbor_allgather; }

// How many parts a rank's input and output have: none, one, or one for each rank.
struct Shape {
  enum Parts { none, one, all } in, out;
};
constexpr Shape shape_of(CallKind kind, int rank, int root) {
  using enum CallKind;
  using enum Shape::Parts;
  switch (kind) {
    case bcast: return rank == root ? Shape{one, none} : Shape{none, one};
    case allgather:
    case allgatherv: return {one, all};
    case gather:
    case gatherv: return {one, rank == root ? all : none};
    case scatter:
    case scatterv: return {rank == root ? all : none, one};
    case alltoall:
    case alltoallv:
    case alltoallw: return {all, all};
    case allreduce:
    case scan: return {one, one};
    case exscan: return {one, rank > 0 ? one : none};
    case reduce: return {one, rank == root ? one : none};
    case reduce_scatter_block:
    case reduce_scatter: return {all, one};
    default: return {none, none};
  }
}

enum class CallForm : uint8_t { blocking, nonblocking, persistent };

// Why a call goes to MPI. In a correct program, all ranks have the same reason.
enum class Reason : uint8_t {
  none,
  not_started,
  setting,
  neighborhood,
  intercommunicator,
  foreign_communicator,
  reduction,
  large_user_op,
  arguments
};

// An array of ints or, in the large-count forms, of MPI_Count or MPI_Aint.
struct Numbers {
  const void* data = nullptr;
  bool large = false;

  ptrdiff_t operator[](int index) const {
    return large ? static_cast<const ptrdiff_t*>(data)[index] : static_cast<const int*>(data)[index];
  }
};

struct CallSide {
  char* data = nullptr;
  ptrdiff_t count = 0;
  Handle type = 0;
  bool varied = false, displaced = false;  // whether it has counts, and offsets
  Numbers counts, offsets;
  const void* types = nullptr;  // with these, offsets are in bytes

  ptrdiff_t count_of(int part) const { return varied ? counts[part] : count; }
  Handle type_of(int part) const { return types ? host.load(types, part) : type; }
};

struct MpiCall {
  CallKind kind;
  CallForm form;
  CallSide in, out;
  Handle op = 0, comm = 0;
  int root = 0;
  void *request = nullptr, *made = nullptr;  // where a new handle goes
};

}  // namespace tutti::preload
