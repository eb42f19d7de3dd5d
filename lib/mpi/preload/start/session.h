// The calls that end the back end's session.
#pragma once

#include "lib/mpi/preload/abi/routes.h"

namespace tutti::preload {

// MPI's own, and an error if this rank's last data was not delivered.
int finalize();
// MPI's own, after the report so far.
int abort_job(Word comm, int code);

}  // namespace tutti::preload
