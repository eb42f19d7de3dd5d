// Tutti's allgather callback over MPI. It uses the PMPI names, so that it is safe beneath any interposer.
#pragma once

#include <mpi.h>
#include <tutti/tutti.h>

namespace tutti::mpi {

tutti_status init(MPI_Comm mpi, const tutti_options* options, tutti_comm** comm);

}  // namespace tutti::mpi
