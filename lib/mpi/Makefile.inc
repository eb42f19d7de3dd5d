if HAVE_MPI
lib_LTLIBRARIES += libtutti-mpi.la
pkginclude_HEADERS += include/tutti/mpi.h
pkgconfig_DATA += tutti-mpi.pc

libtutti_mpi_la_SOURCES = lib/mpi/init.cc
libtutti_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
libtutti_mpi_la_LIBADD = libtutti.la $(MPI_LIBS)
libtutti_mpi_la_LDFLAGS = -version-info $(TUTTI_LIBTOOL_VERSION) -Wl,--version-script=$(srcdir)/lib/mpi/tutti-mpi.map
endif

# The preload is built without any MPI. Its front loads the back end once MPI has started.
preload_sources = \
  lib/mpi/preload/errors.cc \
  lib/mpi/preload/abi/host.cc lib/mpi/preload/abi/wrappers.cc \
  lib/mpi/preload/collectives/collectives.cc lib/mpi/preload/collectives/communicators.cc \
  lib/mpi/preload/collectives/operation.cc lib/mpi/preload/collectives/small_parts.cc \
  lib/mpi/preload/datatypes/buffer.cc lib/mpi/preload/datatypes/datatypes.cc lib/mpi/preload/datatypes/layout.cc \
  lib/mpi/preload/datatypes/predefined.cc lib/mpi/preload/datatypes/user_op.cc \
  lib/mpi/preload/report/report.cc lib/mpi/preload/report/report_text.cc lib/mpi/preload/report/tally.cc \
  lib/mpi/preload/requests/completion.cc lib/mpi/preload/requests/progress.cc lib/mpi/preload/requests/requests.cc \
  lib/mpi/preload/start/device.cc lib/mpi/preload/start/links.cc lib/mpi/preload/start/options.cc \
  lib/mpi/preload/start/roll_call.cc lib/mpi/preload/start/session.cc \
  lib/mpi/preload/report/endings.cc lib/mpi/preload/report/interim.cc lib/mpi/preload/report/job_facts.cc \
  lib/mpi/preload/watch/activity.cc lib/mpi/preload/watch/thread_calls.cc \
  lib/base/escape.cc lib/base/error.cc lib/base/parse.cc lib/gpu/cuda_api.cc
EXTRA_DIST += lib/mpi/preload/abi/backend.map lib/mpi/preload/abi/front.map lib/mpi/tutti-mpi.map
EXTRA_DIST += $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/lib/mpi/preload/*.h $(srcdir)/lib/mpi/preload/*/*.h))
unity_preload = $(preload_sources)

if PRELOAD
lib_LTLIBRARIES += libtutti-pmpi-backend.la libtutti-pmpi.la
libtutti_pmpi_la_SOURCES = lib/mpi/preload/abi/calls.def lib/mpi/preload/abi/front.c lib/mpi/preload/abi/loaded.c \
  lib/mpi/preload/abi/loaded.h lib/mpi/preload/abi/routes.h lib/mpi/preload/abi/exports.c lib/mpi/preload/abi/exports.h \
  lib/mpi/preload/abi/symbols.c lib/mpi/preload/abi/symbols.h
libtutti_pmpi_la_CPPFLAGS = -I$(srcdir) -D_GNU_SOURCE -DLIBDIR='"$(libdir)"'
libtutti_pmpi_la_LIBADD = -ldl
libtutti_pmpi_la_LDFLAGS = -version-info $(TUTTI_LIBTOOL_VERSION) -Wl,--version-script=$(srcdir)/lib/mpi/preload/abi/front.map
EXTRA_libtutti_pmpi_la_DEPENDENCIES = libtutti-pmpi-backend.la

if UNITY
nodist_libtutti_pmpi_backend_la_SOURCES = unity_preload.cc
else
libtutti_pmpi_backend_la_SOURCES = $(preload_sources)
endif
libtutti_pmpi_backend_la_LIBADD = libtutti.la -ldl
libtutti_pmpi_backend_la_LDFLAGS = -module -avoid-version -shared -Wl,--version-script=$(srcdir)/lib/mpi/preload/abi/backend.map

bin_PROGRAMS += tutti-run
dist_man_MANS += man/tutti-run.1
tutti_run_SOURCES = tools/tutti-run.c
tutti_run_CPPFLAGS = -D_GNU_SOURCE -DBINDIR='"$(bindir)"' -DLIBDIR='"$(libdir)"'
EXTRA_tutti_run_DEPENDENCIES = libtutti-pmpi.la
endif
