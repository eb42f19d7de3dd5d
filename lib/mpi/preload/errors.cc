#include "lib/mpi/preload/errors.h"

#include <cstdio>

#include "lib/mpi/preload/start/options.h"

namespace tutti::preload {

namespace {

void print_with_remedy(const std::string& message, const std::string& calls) {
  std::fprintf(stderr,
               "tutti: %s; if MPI lets the program get away with this, TUTTI_MPI_PASS=%s leaves such calls to it\n",
               message.c_str(), calls.c_str());
}

int call_handler(Handle comm, int code) {
  host.Comm_call_errhandler(comm, code);
  return code;
}

// The calls of MPI that become this one of Tutti's.
std::string mpi_names(const std::string& call) {
  if (call == "broadcast") return "bcast";
  if (call == "alltoallv") return "alltoallv,alltoallw";
  if (call == "reduce_scatterv") return "reduce_scatter";
  return call == "reduce_scatter" ? "reduce_scatter_block" : call;
}

}  // namespace

int raise_misuse(Handle comm, CallKind kind, const Misuse& misuse) {
  print_with_remedy(std::string(name_of(kind)) + " on rank " + std::to_string(host.rank) + ": " + misuse.message,
                    name_of(kind));
  return call_handler(comm, misuse.code);
}

int raise_failure(Handle comm, CallKind kind, const TuttiFailure& failure) {
  if (failure.status == TUTTI_ERR_MISMATCH || failure.status == TUTTI_ERR_ARGUMENT)
    print_with_remedy(failure.message, *failure.mismatch ? mpi_names(failure.mismatch) : name_of(kind));
  else
    std::fprintf(stderr, "tutti: %s\n", failure.message.c_str());
  return call_handler(comm, failure.status == TUTTI_ERR_ARGUMENT ? host.error_argument : host.error_other);
}

int raise_last_error(Handle comm, CallKind kind, tutti_status status) {
  return guarded(comm, kind, [&]() -> int { throw TuttiFailure{status}; });
}

void warn(const std::string& message) {
  if (options.warns) std::fprintf(stderr, "tutti[%d]: warning: %s\n", host.rank, message.c_str());
}

}  // namespace tutti::preload
