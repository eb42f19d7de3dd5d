/* Starts Tutti from an MPI communicator (pkg-config tutti-mpi). MPI carries only the ranks' introductions. */
#ifndef TUTTI_MPI_H
#define TUTTI_MPI_H

#include <mpi.h>
#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Collective over `mpi`, an intracommunicator. The rank, size, rendezvous and allgather of the options are ignored. */
TUTTI_API tutti_status tutti_init_mpi(MPI_Comm mpi, const tutti_options* options, tutti_comm** comm);

#ifdef __cplusplus
}
#endif
#endif
