// How failures reach the program: as a line on stderr, and through the communicator's error handler.
#pragma once

#include <tutti/tutti.h>

#include <new>
#include <string>

#include "lib/mpi/preload/collectives/call.h"

namespace tutti::preload {

// MPI has refused an argument, and has called the error handler.
struct Refusal {
  int code;
};

// This rank's arguments are wrong. MPI is not asked, as it might take the call while the other ranks are in Tutti.
struct Misuse {
  int code;
  std::string message;
};

struct TuttiFailure {
  tutti_status status;
  std::string message = tutti_last_error();
  const char* mismatch = tutti_last_mismatch();
};

inline void require(tutti_status status) {
  if (status != TUTTI_OK) throw TuttiFailure{status};
}

// These give MPI's error code.
int raise_misuse(Handle comm, CallKind kind, const Misuse& misuse);
int raise_failure(Handle comm, CallKind kind, const TuttiFailure& failure);
int raise_last_error(Handle comm, CallKind kind, tutti_status status);

template <class Work>
int guarded(Handle comm, CallKind kind, Work work) {
  try {
    return work();
  } catch (const Refusal& refusal) {
    return refusal.code;
  } catch (const Misuse& misuse) {
    return raise_misuse(comm, kind, misuse);
  } catch (const TuttiFailure& failure) {
    return raise_failure(comm, kind, failure);
  } catch (const std::bad_alloc&) {
    host.Comm_call_errhandler(comm, host.error_no_memory);
    return host.error_no_memory;
  }
}

void warn(const std::string& message);

}  // namespace tutti::preload
