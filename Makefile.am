# One Makefile for the whole tree. Each folder's fragment adds to the lists below.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(srcdir) -I$(srcdir)/include $(VERBS_CFLAGS) $(HWLOC_CFLAGS) $(HIGHWAY_CFLAGS) $(SODIUM_CFLAGS)
AM_CFLAGS = -std=c99 $(TUTTI_FLAGS)
AM_CXXFLAGS = -std=c++20 -fvisibility=hidden -fvisibility-inlines-hidden -ffp-contract=off $(TUTTI_FLAGS)

lib_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
pkginclude_HEADERS =
pkgconfig_DATA =
dist_man_MANS =
TESTS =
CLEANFILES = $(EXTRA_PROGRAMS)
EXTRA_DIST = LICENSE

# Everything in libtutti. Tests and tutti-info link it to reach what the shared library hides.
noinst_LTLIBRARIES += libcore.la
core_sources =
libcore_la_LIBADD = $(VERBS_LIBS) $(HWLOC_LIBS) $(HIGHWAY_LIBS) $(SODIUM_LIBS)
if UNITY
libcore_la_SOURCES = lib/reduce/kernels.cc
nodist_libcore_la_SOURCES = unity_data.cc unity_setup.cc unity_verbs.cc
else
libcore_la_SOURCES = $(core_sources)
endif

# Three large units compile in a third of the time of the small ones.
unity_data = $(filter lib/api/% lib/engine/% lib/transport/shm/% lib/transport/tcp/% %/reducer.cc,$(core_sources))
unity_verbs = $(filter lib/topology/% lib/transport/verbs/% lib/verbs/%,$(core_sources))
unity_setup = $(filter-out $(unity_data) $(unity_verbs) %/kernels.cc,$(core_sources))
unity_data.cc unity_setup.cc unity_verbs.cc: Makefile
	$(AM_V_GEN)printf '#include "%s"\n' $(filter %.cc,$($(basename $@))) >$@
CLEANFILES += unity_data.cc unity_setup.cc unity_verbs.cc

include collectives/Makefile.inc
include lib/Makefile.inc
include lib/verbs/Makefile.inc
include lib/mpi/Makefile.inc
include tools/Makefile.inc
include bench/Makefile.inc
include tests/Makefile.inc
include tests/verbs/Makefile.inc
include tests/faults/Makefile.inc
include tests/mpi/Makefile.inc
include python/Makefile.inc
