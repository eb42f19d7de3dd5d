"""late_mpi.py LIBRARY: loads an MPI as a language binding does, and looks for the functions that not every MPI has."""

import ctypes
import sys

NAMES = ["MPI_Allreduce_c", "PMPI_Bcast_init_c", "MPI_Barrier_init", "MPIX_Barrier_init", "MPI_Request_get_status_any"]


def found(library):
    """Looks each time afresh."""
    return [name for name in NAMES if hasattr(ctypes.CDLL(library), name)]


assert found(None) == []
mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
assert found(None) == found(sys.argv[1])
process = ctypes.CDLL(None)
assert process.MPI_Init(None, None) == 0
assert found(None) == found(sys.argv[1]) != []
for name in found(None):
    assert (
        ctypes.cast(process[name], ctypes.c_void_p).value != ctypes.cast(mpi[name], ctypes.c_void_p).value
        or "status" in name
    )
process.MPI_Finalize()
