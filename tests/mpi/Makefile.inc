# Tests of the MPI libraries, which run.sh and guest.sh build and run.
if HAVE_MPI
EXTRA_PROGRAMS += tests/mpi/differential tests/mpi/init_mpi tests/mpi/linked_first tests/mpi/semantics

tests_mpi_differential_SOURCES = tests/mpi/differential.cc
tests_mpi_differential_CPPFLAGS = $(MPI_CFLAGS)
tests_mpi_differential_LDADD = $(MPI_LIBS)

tests_mpi_linked_first_SOURCES = tests/mpi/differential.cc
tests_mpi_linked_first_CPPFLAGS = $(MPI_CFLAGS)
tests_mpi_linked_first_LDADD = libtutti-pmpi.la $(MPI_LIBS)
tests_mpi_linked_first_LDFLAGS = -no-install

tests_mpi_semantics_SOURCES = tests/mpi/expect.h tests/mpi/semantics.cc
tests_mpi_semantics_CPPFLAGS = -I$(srcdir) $(MPI_CFLAGS)
tests_mpi_semantics_LDADD = $(MPI_LIBS)

tests_mpi_init_mpi_SOURCES = tests/mpi/expect.h tests/mpi/init_mpi.c
tests_mpi_init_mpi_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
tests_mpi_init_mpi_LDADD = libtutti-mpi.la libtutti.la $(MPI_LIBS)
tests_mpi_init_mpi_LDFLAGS = -no-install
endif

EXTRA_DIST += tests/mpi/guest.sh tests/mpi/run.sh tests/mpi/with_mpi4py.py
