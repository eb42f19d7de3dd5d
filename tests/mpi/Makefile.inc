# Tests of the MPI libraries.
