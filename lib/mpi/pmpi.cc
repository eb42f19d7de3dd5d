// libtutti-pmpi: MPI's blocking collectives on Tutti. What Tutti does not cover, and arguments that MPI should refuse
// in its own way, go on to the PMPI function.
#include <algorithm>
#include <new>

#include "lib/mpi/attach.h"
#include "lib/mpi/datatypes.h"

using namespace tutti::mpi;

namespace {

constexpr tutti_status kDecline = -1;

template <class Work, class Pass>
[[gnu::always_inline]] inline int intercept(MPI_Comm mpi, bool covered, Work work, Pass pass) {
  try {
    Attached* on = covered ? attached(mpi) : nullptr;
    const tutti_status status = on ? work(*on) : kDecline;
    if (status != kDecline) {
      ++on->handled;
      return status == TUTTI_OK ? MPI_SUCCESS : report(mpi, status);
    }
  } catch (const Refusal& refusal) {
    return refusal.code;
  } catch (const std::bad_alloc&) {
    PMPI_Comm_call_errhandler(mpi, MPI_ERR_NO_MEM);
    return MPI_ERR_NO_MEM;
  }
  ++passed_to_mpi;
  return pass();
}

bool valid(int count, MPI_Datatype type) { return count >= 0 && type != MPI_DATATYPE_NULL; }
bool valid(const int* counts, int parts, MPI_Datatype type) {
  return counts && std::all_of(counts, counts + parts, [&](int count) { return valid(count, type); });
}
bool is_rank(const Attached& on, int root) { return root >= 0 && root < on.size; }

tutti_status then_unpack(tutti_status status, Bytes& out) {
  if (status == TUTTI_OK) out.unpack();
  return status;
}

constexpr tutti_dtype kByte = TUTTI_UINT8;

}  // namespace

#define INTERCEPT(covered, pass, ...) \
  intercept(comm, covered, [&](Attached & on) -> tutti_status __VA_ARGS__, [&] { return pass; })

extern "C" {

TUTTI_API int MPI_Barrier(MPI_Comm comm) {
  return INTERCEPT(true, PMPI_Barrier(comm), { return tutti_barrier(on.comm); });
}

TUTTI_API int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  return INTERCEPT(valid(count, type), PMPI_Bcast(data, count, type, root, comm), {
    if (!is_rank(on, root)) return kDecline;
    Bytes bytes(comm, data, count, type);
    if (on.rank == root) return tutti_broadcast(on.comm, bytes.pack().data(), bytes.part_bytes(), kByte, root);
    return then_unpack(tutti_broadcast(on.comm, bytes.data(), bytes.part_bytes(), kByte, root), bytes);
  });
}

TUTTI_API int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  const auto how = reduction_of(type, op);
  return INTERCEPT(how && count >= 0, PMPI_Allreduce(in, out, count, type, op, comm), {
    return tutti_allreduce(on.comm, in == MPI_IN_PLACE ? out : in, out, count, how->dtype, how->op);
  });
}

TUTTI_API int MPI_Reduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm) {
  const auto how = reduction_of(type, op);
  return INTERCEPT(how && count >= 0, PMPI_Reduce(in, out, count, type, op, root, comm), {
    if (!is_rank(on, root)) return kDecline;
    return tutti_reduce(on.comm, in == MPI_IN_PLACE ? out : in, out, count, how->dtype, how->op, root);
  });
}

TUTTI_API int MPI_Reduce_scatter_block(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op,
                                       MPI_Comm comm) {
  const auto how = reduction_of(type, op);
  return INTERCEPT(how && count >= 0, PMPI_Reduce_scatter_block(in, out, count, type, op, comm), {
    return tutti_reduce_scatter(on.comm, in == MPI_IN_PLACE ? out : in, out, count, how->dtype, how->op);
  });
}

TUTTI_API int MPI_Reduce_scatter(const void* in, void* out, const int counts[], MPI_Datatype type, MPI_Op op,
                                 MPI_Comm comm) {
  const auto how = reduction_of(type, op);
  return INTERCEPT(how.has_value(), PMPI_Reduce_scatter(in, out, counts, type, op, comm), {
    if (!valid(counts, on.size, type)) return kDecline;
    const std::vector<size_t> sizes(counts, counts + on.size);
    return tutti_reduce_scatterv(on.comm, in == MPI_IN_PLACE ? out : in, out, sizes.data(), how->dtype, how->op);
  });
}

TUTTI_API int MPI_Allgather(const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
                            MPI_Datatype out_type, MPI_Comm comm) {
  const bool in_place = in == MPI_IN_PLACE;
  return INTERCEPT(valid(out_count, out_type) && (in_place || valid(in_count, in_type)),
                   PMPI_Allgather(in, in_count, in_type, out, out_count, out_type, comm), {
                     Bytes own(comm, in, in_count, in_type, !in_place), all(comm, out, out_count, out_type, on.size);
                     if (!in_place && own.part_bytes() != all.part_bytes()) return kDecline;
                     const char* mine = in_place ? all.pack(on.rank).data() : own.pack().data();
                     return then_unpack(tutti_allgather(on.comm, mine, all.data(), all.part_bytes(), kByte), all);
                   });
}

TUTTI_API int MPI_Allgatherv(const void* in, int in_count, MPI_Datatype in_type, void* out, const int counts[],
                             const int displacements[], MPI_Datatype out_type, MPI_Comm comm) {
  const bool in_place = in == MPI_IN_PLACE;
  return INTERCEPT(
      displacements && (in_place || valid(in_count, in_type)),
      PMPI_Allgatherv(in, in_count, in_type, out, counts, displacements, out_type, comm), {
        if (!valid(counts, on.size, out_type)) return kDecline;
        Bytes own(comm, in, in_count, in_type, !in_place), all(comm, out, counts, displacements, out_type, on.size);
        if (!in_place && own.part_bytes() != all.counts()[on.rank]) return kDecline;
        own.keep_apart_from(all);
        const char* mine = in_place ? all.pack(on.rank).data() : own.pack().data();
        return then_unpack(tutti_allgatherv(on.comm, mine, all.data(), all.counts(), all.offsets(), kByte), all);
      });
}

TUTTI_API int MPI_Alltoall(const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
                           MPI_Datatype out_type, MPI_Comm comm) {
  const bool in_place = in == MPI_IN_PLACE;
  return INTERCEPT(valid(out_count, out_type) && (in_place || valid(in_count, in_type)),
                   PMPI_Alltoall(in, in_count, in_type, out, out_count, out_type, comm), {
                     Bytes sent(comm, in, in_count, in_type, in_place ? 0 : on.size),
                         received(comm, out, out_count, out_type, on.size);
                     Bytes& source = in_place ? received : sent;
                     if (source.part_bytes() != received.part_bytes()) return kDecline;
                     return then_unpack(
                         tutti_alltoall(on.comm, source.pack().data(), received.data(), received.part_bytes(), kByte),
                         received);
                   });
}

TUTTI_API int MPI_Alltoallv(const void* in, const int in_counts[], const int in_displacements[], MPI_Datatype in_type,
                            void* out, const int out_counts[], const int out_displacements[], MPI_Datatype out_type,
                            MPI_Comm comm) {
  const bool in_place = in == MPI_IN_PLACE;
  return INTERCEPT(
      out_displacements && (in_place || in_displacements),
      PMPI_Alltoallv(in, in_counts, in_displacements, in_type, out, out_counts, out_displacements, out_type, comm), {
        if (!valid(out_counts, on.size, out_type) || (!in_place && !valid(in_counts, on.size, in_type)))
          return kDecline;
        Bytes sent(comm, in, in_counts, in_displacements, in_type, in_place ? 0 : on.size);
        Bytes received(comm, out, out_counts, out_displacements, out_type, on.size);
        Bytes& source = (in_place ? received : sent).pack();
        return then_unpack(tutti_alltoallv(on.comm, source.data(), source.counts(), source.offsets(), received.data(),
                                           received.counts(), received.offsets(), kByte),
                           received);
      });
}

TUTTI_API int MPI_Gather(const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
                         MPI_Datatype out_type, int root, MPI_Comm comm) {
  const bool in_place = in == MPI_IN_PLACE;
  return INTERCEPT(
      in_place || valid(in_count, in_type), PMPI_Gather(in, in_count, in_type, out, out_count, out_type, root, comm), {
        const bool is_root = on.rank == root;
        if (!is_rank(on, root) || (is_root ? !valid(out_count, out_type) : in_place)) return kDecline;
        Bytes own(comm, in, in_count, in_type, !in_place), all(comm, out, out_count, out_type, is_root ? on.size : 0);
        if (is_root && !in_place && own.part_bytes() != all.part_bytes()) return kDecline;
        const char* mine = in_place ? all.pack(root).data() : own.pack().data();
        return then_unpack(tutti_gather(on.comm, mine, all.data(), (is_root ? all : own).part_bytes(), kByte, root),
                           all);
      });
}

TUTTI_API int MPI_Gatherv(const void* in, int in_count, MPI_Datatype in_type, void* out, const int counts[],
                          const int displacements[], MPI_Datatype out_type, int root, MPI_Comm comm) {
  const bool in_place = in == MPI_IN_PLACE;
  return INTERCEPT(
      in_place || valid(in_count, in_type),
      PMPI_Gatherv(in, in_count, in_type, out, counts, displacements, out_type, root, comm), {
        const bool is_root = on.rank == root;
        if (!is_rank(on, root) || (is_root ? !displacements || !valid(counts, on.size, out_type) : in_place))
          return kDecline;
        Bytes own(comm, in, in_count, in_type, !in_place),
            all(comm, out, counts, displacements, out_type, is_root ? on.size : 0);
        if (is_root) own.keep_apart_from(all);
        const char* mine = in_place ? all.pack(root).data() : own.pack().data();
        const size_t bytes = in_place ? all.counts()[root] : own.part_bytes();
        return then_unpack(tutti_gatherv(on.comm, mine, bytes, all.data(), all.counts(), all.offsets(), kByte, root),
                           all);
      });
}

TUTTI_API int MPI_Scatter(const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count,
                          MPI_Datatype out_type, int root, MPI_Comm comm) {
  const bool in_place = out == MPI_IN_PLACE;
  return INTERCEPT(in_place || valid(out_count, out_type),
                   PMPI_Scatter(in, in_count, in_type, out, out_count, out_type, root, comm), {
                     const bool is_root = on.rank == root;
                     if (!is_rank(on, root) || (is_root ? !valid(in_count, in_type) : in_place)) return kDecline;
                     Bytes all(comm, in, in_count, in_type, is_root ? on.size : 0),
                         own(comm, out, out_count, out_type, !in_place);
                     if (is_root && !in_place && own.part_bytes() != all.part_bytes()) return kDecline;
                     return then_unpack(tutti_scatter(on.comm, all.pack().data(), (in_place ? all : own).data(),
                                                      (is_root ? all : own).part_bytes(), kByte, root),
                                        own);
                   });
}

TUTTI_API int MPI_Scatterv(const void* in, const int counts[], const int displacements[], MPI_Datatype in_type,
                           void* out, int out_count, MPI_Datatype out_type, int root, MPI_Comm comm) {
  const bool in_place = out == MPI_IN_PLACE;
  return INTERCEPT(
      in_place || valid(out_count, out_type),
      PMPI_Scatterv(in, counts, displacements, in_type, out, out_count, out_type, root, comm), {
        const bool is_root = on.rank == root;
        if (!is_rank(on, root) || (is_root ? !displacements || !valid(counts, on.size, in_type) : in_place))
          return kDecline;
        Bytes all(comm, in, counts, displacements, in_type, is_root ? on.size : 0),
            own(comm, out, out_count, out_type, !in_place);
        if (is_root) own.keep_apart_from(all);
        const size_t bytes = in_place ? all.counts()[root] : own.part_bytes();
        return then_unpack(tutti_scatterv(on.comm, all.pack().data(), all.counts(), all.offsets(),
                                          (in_place ? all : own).data(), bytes, kByte, root),
                           own);
      });
}

}  // extern "C"
