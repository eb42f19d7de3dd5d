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
  lib/mpi/preload/buffer.cc lib/mpi/preload/buffer.h lib/mpi/preload/call.h \
  lib/mpi/preload/collectives.cc lib/mpi/preload/collectives.h \
  lib/mpi/preload/communicators.cc lib/mpi/preload/communicators.h \
  lib/mpi/preload/completion.cc lib/mpi/preload/completion.h lib/mpi/preload/datatypes.cc lib/mpi/preload/datatypes.h \
  lib/mpi/preload/device.cc lib/mpi/preload/device.h lib/mpi/preload/errors.cc lib/mpi/preload/errors.h \
  lib/mpi/preload/host.cc lib/mpi/preload/host.h lib/mpi/preload/layout.cc lib/mpi/preload/layout.h \
  lib/mpi/preload/links.cc lib/mpi/preload/links.h \
  lib/mpi/preload/handle_table.h lib/mpi/preload/messages.h \
  lib/mpi/preload/operation.cc lib/mpi/preload/operation.h lib/mpi/preload/options.cc lib/mpi/preload/options.h \
  lib/mpi/preload/pool.h lib/mpi/preload/predefined.cc lib/mpi/preload/predefined.h \
  lib/mpi/preload/progress.cc lib/mpi/preload/progress.h \
  lib/mpi/preload/report.cc lib/mpi/preload/report.h lib/mpi/preload/report_text.cc \
  lib/mpi/preload/requests.cc lib/mpi/preload/requests.h lib/mpi/preload/roll_call.cc lib/mpi/preload/roll_call.h \
  lib/mpi/preload/small_parts.cc lib/mpi/preload/small_parts.h \
  lib/mpi/preload/session.cc lib/mpi/preload/tally.cc lib/mpi/preload/tally.h \
  lib/mpi/preload/user_op.cc lib/mpi/preload/user_op.h lib/mpi/preload/wrappers.cc lib/mpi/preload/wrappers.h \
  lib/base/error.cc lib/gpu/cuda_api.cc lib/settings/values.cc
EXTRA_DIST += lib/mpi/preload/backend.map lib/mpi/preload/front.map lib/mpi/tutti-mpi.map
unity_preload = $(preload_sources)

if PRELOAD
lib_LTLIBRARIES += libtutti-pmpi-backend.la libtutti-pmpi.la
libtutti_pmpi_la_SOURCES = lib/mpi/preload/calls.def lib/mpi/preload/front.c lib/mpi/preload/loaded.c \
  lib/mpi/preload/loaded.h lib/mpi/preload/routes.h lib/mpi/preload/exports.c lib/mpi/preload/exports.h \
  lib/mpi/preload/symbols.c lib/mpi/preload/symbols.h
libtutti_pmpi_la_CPPFLAGS = -I$(srcdir) -D_GNU_SOURCE -DLIBDIR='"$(libdir)"'
libtutti_pmpi_la_LIBADD = -ldl
libtutti_pmpi_la_LDFLAGS = -version-info $(TUTTI_LIBTOOL_VERSION) -Wl,--version-script=$(srcdir)/lib/mpi/preload/front.map
EXTRA_libtutti_pmpi_la_DEPENDENCIES = libtutti-pmpi-backend.la

if UNITY
nodist_libtutti_pmpi_backend_la_SOURCES = unity_preload.cc
else
libtutti_pmpi_backend_la_SOURCES = $(preload_sources)
endif
libtutti_pmpi_backend_la_LIBADD = libtutti.la -ldl
libtutti_pmpi_backend_la_LDFLAGS = -module -avoid-version -shared -Wl,--version-script=$(srcdir)/lib/mpi/preload/backend.map

bin_PROGRAMS += tutti-run
dist_man_MANS += man/tutti-run.1
tutti_run_SOURCES = tools/tutti-run.cc
tutti_run_CPPFLAGS = -DBINDIR='"$(bindir)"' -DLIBDIR='"$(libdir)"'
EXTRA_tutti_run_DEPENDENCIES = libtutti-pmpi.la
endif
