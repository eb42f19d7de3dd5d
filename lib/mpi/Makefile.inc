EXTRA_DIST += lib/mpi/pmpi.map
if HAVE_MPI
lib_LTLIBRARIES += libtutti-mpi.la libtutti-pmpi.la
pkginclude_HEADERS += include/tutti/mpi.h
pkgconfig_DATA += tutti-mpi.pc

libtutti_mpi_la_SOURCES = lib/mpi/bootstrap.cc lib/mpi/bootstrap.h lib/mpi/init.cc
libtutti_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
libtutti_mpi_la_LIBADD = libtutti.la $(MPI_LIBS)
libtutti_mpi_la_LDFLAGS = -version-info $(TUTTI_LIBTOOL_VERSION) -Wl,--version-script=$(srcdir)/lib/tutti.map

libtutti_pmpi_la_SOURCES = lib/mpi/attach.cc lib/mpi/attach.h lib/mpi/bootstrap.cc lib/mpi/datatypes.cc \
  lib/mpi/datatypes.h lib/mpi/pmpi.cc
libtutti_pmpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
libtutti_pmpi_la_LIBADD = libtutti.la $(MPI_LIBS)
libtutti_pmpi_la_LDFLAGS = -version-info $(TUTTI_LIBTOOL_VERSION) -Wl,--version-script=$(srcdir)/lib/mpi/pmpi.map
endif
