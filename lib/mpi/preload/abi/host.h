// The MPI that the process has: its functions, and the constants of its binary interface. No mpi.h is needed, so one
// build serves both families.
#pragma once

#include <bit>
#include <cstddef>

#include "lib/mpi/preload/abi/routes.h"

namespace tutti::preload {

// A pointer in Open MPI. In MPICH it is an int, which is the start of a word that is otherwise zero.
using Handle = Word;
static_assert(sizeof(Word) == 8 && std::endian::native == std::endian::little);

struct Function {
  void* address = nullptr;

  template <class... Arguments>
  int operator()(Arguments... arguments) const {
    return reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
  }
};

// clang-format off
#define HOST_FUNCTIONS(F)                                                                                            \
  F(Allgather) F(Bcast) F(Gather) F(Gatherv) F(Reduce_local) F(Op_commutative) F(Op_free)                            \
  F(Comm_call_errhandler) F(Comm_create_keyval) F(Comm_free_keyval) F(Comm_get_attr) F(Comm_group)                   \
  F(Comm_rank) F(Comm_get_name) F(Comm_set_attr) F(Comm_size) F(Comm_test_inter) F(Group_free) F(Group_translate_ranks)               \
  F(Improbe) F(Iprobe) F(Irecv) F(Isend) F(Issend) F(Recv) F(Recv_init) F(Send)                                      \
  F(Cancel) F(Request_free) F(Start) F(Startall) F(Test) F(Testall) F(Testany) F(Testsome) F(Test_cancelled)         \
  F(Wait) F(Waitall) F(Waitany) F(Waitsome)                                                                          \
  F(Request_get_status) F(Request_get_status_all) F(Request_get_status_any) F(Request_get_status_some)               \
  F(Pack) F(Type_create_keyval) F(Type_free) F(Type_get_attr) F(Type_set_attr) F(Type_size_x)                        \
  F(Type_get_contents) F(Type_get_contents_c) F(Type_get_envelope) F(Type_get_envelope_c) F(Type_get_extent_x)       \
  F(Type_get_true_extent_x) F(Type_commit) F(Type_create_hvector) F(Type_create_struct) F(Unpack)                    \
  F(Allgather_init) F(Barrier) F(Comm_get_errhandler) F(Comm_set_errhandler) F(Errhandler_free)                      \
  F(Query_thread) F(Lookup_name) F(Publish_name) F(Unpublish_name)
// clang-format on

struct Abi {
  Word handle_mask;
  intptr_t in_place, status_ignore;
  int any_source, proc_null;
  size_t status_bytes, status_error;
  int error_argument, error_truncate, error_other, error_in_status, error_no_memory;
  int first_combiner, order_c, distribute_block, distribute_none, default_distribution;
};

inline constexpr int kSuccess = 0, kUndefined = -32766, kThreadMultiple = 3;
inline constexpr int kErrorBuffer = 1, kErrorCount = 2, kErrorType = 3;

struct Host : Abi {
  Front front;
  Handle world, self, null_comm, null_request, null_type, null_op, null_info, byte;
  Handle empty_request;  // Open MPI's
  int rank, size;        // in MPI_COMM_WORLD
  Function progress;     // Open MPI's engine

#define DECLARE(name) Function name;
  HOST_FUNCTIONS(DECLARE)
#undef DECLARE

  // A predefined handle, by Open MPI's symbol and MPICH's number; 0 if there is none.
  Handle predefined(const char* symbol, Handle number) const;
  // Whether the job goes on when a rank dies, as under ULFM.
  bool tolerates_faults() const;

  Handle handle(Word word) const { return word & handle_mask; }
  Handle load(const void* handles, size_t index = 0) const {
    return front.open_mpi ? static_cast<const Handle*>(handles)[index] : static_cast<const uint32_t*>(handles)[index];
  }
  void* address(void* handles, size_t index) const {
    return static_cast<char*>(handles) + index * (front.open_mpi ? sizeof(Handle) : sizeof(uint32_t));
  }
  void store(void* place, Handle value) const {
    if (front.open_mpi)
      *static_cast<Handle*>(place) = value;
    else
      *static_cast<uint32_t*>(place) = static_cast<uint32_t>(value);
  }
  bool is_in_place(const void* data) const { return reinterpret_cast<intptr_t>(data) == in_place; }
  // Null, or one that the MPI hands out for every call that is complete at once.
  bool needs_no_wait(Handle request) const {
    return request == null_request || (front.open_mpi ? request == empty_request : request >> 30 == 1);
  }
  void* no_status() const { return reinterpret_cast<void*>(status_ignore); }
  // What a call would have reached without the preload.
  Function next(int route) const {
    void* const known = __atomic_load_n(&front.routes[route].next, __ATOMIC_ACQUIRE);
    return {known ? known : front.find_next(route)};
  }
  // The same by its PMPI_ name.
  Function beneath(int route) const {
    void* const known = __atomic_load_n(&front.routes[route].host, __ATOMIC_ACQUIRE);
    return {known ? known : front.find_host(route)};
  }
};

inline Host host;

void adopt_host(const Front& front);

// The copy callback of an attribute that is not inherited.
int copy_no_attribute(Word object, int key, void* context, void* value, void* copy, int* copied);

}  // namespace tutti::preload
