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
libcore_la_SOURCES =
libcore_la_LIBADD = $(VERBS_LIBS) $(HWLOC_LIBS) $(HIGHWAY_LIBS) $(SODIUM_LIBS)

include collectives/Makefile.inc
include lib/Makefile.inc
include lib/verbs/Makefile.inc
include lib/mpi/Makefile.inc
include bench/Makefile.inc
include tests/Makefile.inc
include tests/verbs/Makefile.inc
