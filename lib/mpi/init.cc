// libtutti-mpi.
#include <tutti/mpi.h>

#include "lib/mpi/bootstrap.h"

tutti_status tutti_init_mpi(MPI_Comm mpi, const tutti_options* options, tutti_comm** comm) {
  return tutti::mpi::init(mpi, options, comm);
}
