#include "lib/mpi/preload/errors.h"

#include <cstdio>

#include "lib/mpi/preload/options.h"

namespace tutti::preload {

int raise_failure(Handle comm, Kind kind, const Failure& failure) {
  // A broadcast's root runs ahead, so it may learn of a mismatch in a later call.
  const bool mismatch = failure.status == TUTTI_ERR_MISMATCH;
  if (mismatch && failure.message.find("called broadcast(") != std::string::npos) kind = Kind::bcast;
  if (mismatch || failure.status == TUTTI_ERR_ARGUMENT)
    std::fprintf(stderr,
                 "tutti: %s; if MPI lets the program get away with this, TUTTI_MPI_PASS=%s leaves such calls to it\n",
                 failure.message.c_str(), name_of(kind));
  else
    std::fprintf(stderr, "tutti: %s\n", failure.message.c_str());
  const int code = failure.status == TUTTI_ERR_ARGUMENT ? host.error_argument : host.error_other;
  host.Comm_call_errhandler(comm, code);
  return code;
}

int raise_last_error(Handle comm, Kind kind, tutti_status status) {
  return guarded(comm, kind, [&]() -> int { throw Failure{status}; });
}

void warn(const std::string& message) {
  if (options.warns) std::fprintf(stderr, "tutti[%d]: warning: %s\n", host.rank, message.c_str());
}

}  // namespace tutti::preload
