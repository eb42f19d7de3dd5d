AC_PREREQ([2.69])
AC_INIT([Tutti], [0.1.0], [], [tutti])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

dnl libtool's current:revision:age. Within major version 0 the C ABI only grows.
AC_SUBST([TUTTI_LIBTOOL_VERSION], [0:0:0])

: "${CXXFLAGS=-O2 -g}"
AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([pic-only])
AC_LANG([C++])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

TUTTI_COMPILER
PKG_CHECK_MODULES([VERBS], [libibverbs librdmacm])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2])
PKG_CHECK_MODULES([HIGHWAY], [libhwy >= 1.0])
PKG_CHECK_MODULES([SODIUM], [libsodium >= 1.0.18])
PKG_CHECK_MODULES([GCRYPT], [libgcrypt])
dnl GNU libiconv's header may hide the C library's, as in a conda environment.
AC_SEARCH_LIBS([libiconv_open], [iconv])
PKG_CHECK_MODULES([ZSTD], [libzstd >= 1.4])
AC_CHECK_HEADER([boost/intrusive/list.hpp], [], [AC_MSG_ERROR([Tutti needs the headers of Boost (libboost-dev)])], [ ])
AC_SEARCH_LIBS([dlopen], [dl])
dnl Only the headers: libpmix is loaded at run time.
PKG_CHECK_MODULES([PMIX], [pmix],
  [AC_DEFINE([HAVE_PMIX], [1], [Whether PMIx's headers are there])
   AC_DEFINE_UNQUOTED([PMIX_LIBDIR], ["$($PKG_CONFIG --variable=libdir pmix)"], [Where libpmix was at build time])
   PMIX_CFLAGS=$(echo " $PMIX_CFLAGS" | sed 's/ -I/ -idirafter /g')],
  [AC_MSG_WARN([without PMIx's headers, jobs across hosts under Open MPI's mpirun will need TUTTI_RENDEZVOUS])])
TUTTI_MPI
PKG_CHECK_MODULES([GTEST], [gtest_main gmock], [have_gtest=yes], [have_gtest=no])
AM_CONDITIONAL([HAVE_GTEST], [test "$have_gtest" = yes])

tutti_sysconfdir=$(test "$prefix" != NONE || prefix=$ac_default_prefix; eval echo "\"$sysconfdir\"")
AC_DEFINE_UNQUOTED([SYSCONFDIR], ["$tutti_sysconfdir"], [Where the site's tutti.conf is])

AC_CONFIG_FILES([Makefile tutti.pc:lib/tutti.pc.in tutti-mpi.pc:lib/mpi/tutti-mpi.pc.in])
AC_CONFIG_FILES([tutti-verbs.pc:lib/transport/verbs/tutti-verbs.pc.in])
AC_OUTPUT
