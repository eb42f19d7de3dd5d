# One Makefile for the whole tree. Each folder's fragment adds to the lists below.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -I$(srcdir) -I$(srcdir)/include $(VERBS_CFLAGS) $(HWLOC_CFLAGS) $(HIGHWAY_CFLAGS) $(SODIUM_CFLAGS) \
  $(GCRYPT_CFLAGS) $(ZSTD_CFLAGS)
AM_CPPFLAGS += $(PMIX_CFLAGS)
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
dist_man_MANS = man/tutti-bench.1 man/tutti-info.1
TESTS =
CLEANFILES = $(EXTRA_PROGRAMS)
# Not the folder of examples, as make dist would take the programs built there too.
EXTRA_DIST = CHANGELOG.md LICENSE README.md docs scripts \
  examples/CMakeLists.txt examples/allreduce.c examples/job.slurm examples/overlap.cc
DISTCHECK_CONFIGURE_FLAGS = --disable-unity

# Everything in libtutti. Tests and tutti-info link it to reach what the shared library hides.
noinst_LTLIBRARIES += libcore.la
core_sources =
libcore_la_LIBADD = $(HWLOC_LIBS) $(SODIUM_LIBS) $(GCRYPT_LIBS) $(ZSTD_LIBS)
if UNITY
libcore_la_SOURCES = $(apart)
nodist_libcore_la_SOURCES = $(units)
else
libcore_la_SOURCES = $(core_sources)
endif

# A few large units compile in a third of the time of the small ones. Highway compiles the kernels once for each target,
# and tests replace the version, the locked-memory limit and libibverbs when they link, so those four stay apart.
apart = lib/base/names.cc lib/reduce/kernels.cc lib/transport/verbs/ports/libraries.cc \
  lib/transport/verbs/ports/locked_memory.cc
units = unity_data.cc unity_plans.cc unity_setup.cc unity_verbs.cc
unity_data = $(filter lib/api/% lib/engine/% lib/wire/% lib/reduce/% lib/transport/shm/% lib/transport/tcp/%,$(core_sources))
unity_plans = $(filter collectives/% lib/topology/% lib/transport/verbs/ports/%,$(core_sources))
unity_verbs = $(filter-out $(unity_plans),$(filter lib/transport/verbs/%,$(core_sources)))
unity_setup = $(filter-out $(unity_data) $(unity_plans) $(unity_verbs),$(core_sources))
$(units) unity_preload.cc: Makefile
	$(AM_V_GEN)printf '#include "%s"\n' $(filter-out %.h $(apart),$($(basename $@))) >$@
CLEANFILES += $(units) unity_preload.cc

include collectives/Makefile.inc
include lib/Makefile.inc
include lib/engine/Makefile.inc
include lib/status/Makefile.inc
include lib/heap/Makefile.inc
include lib/gpu/Makefile.inc
include lib/transport/verbs/Makefile.inc
include lib/mpi/Makefile.inc
include lib/cmake/Makefile.inc
include tools/Makefile.inc
include bench/Makefile.inc
include tests/Makefile.inc
include tests/verbs/Makefile.inc
include tests/control/Makefile.inc
include tests/engine/Makefile.inc
include tests/gpu/Makefile.inc
include tests/faults/Makefile.inc
include tests/fuzz/Makefile.inc
include tests/heap/Makefile.inc
include tests/mpi/Makefile.inc
include packaging/Makefile.inc
include python/Makefile.inc
