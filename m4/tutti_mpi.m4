dnl Sets MPI_CFLAGS, MPI_LIBS and HAVE_MPI, for libtutti-mpi, from the wrapper compiler that MPICC names. The preload
dnl needs no MPI to build.
AC_DEFUN([TUTTI_MPI], [
  AC_ARG_VAR([MPICC], [the wrapper compiler of the MPI to build libtutti-mpi against, such as mpicc.mpich])
  AC_ARG_WITH([mpi], [AS_HELP_STRING([--without-mpi], [leave out libtutti-mpi, libtutti-pmpi and tutti-run])])
  AS_IF([test -n "$MPICC" && test -z "$with_mpi"], [with_mpi=yes])
  tutti_have_mpi=no
  AS_IF([test "$with_mpi" != no], [
    AC_MSG_CHECKING([for MPI])
    MPI_CFLAGS="-DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX"
    for tutti_word in `${MPICC:-mpicc} -show 2>/dev/null`; do
      AS_CASE([$tutti_word],
        [-I*], [MPI_CFLAGS="$MPI_CFLAGS -isystem ${tutti_word@%:@-I}"],
        [-L*|-l*|-Wl,-rpath*|-Wl,/*], [MPI_LIBS="$MPI_LIBS $tutti_word"])
    done
    tutti_saved_flags=$CPPFLAGS tutti_saved_libs=$LIBS
    CPPFLAGS="$CPPFLAGS $MPI_CFLAGS" LIBS="$LIBS $MPI_LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <mpi.h>]], [[return PMPI_Finalize();]])], [tutti_have_mpi=yes])
    CPPFLAGS=$tutti_saved_flags LIBS=$tutti_saved_libs
    AC_MSG_RESULT([$tutti_have_mpi])
    AS_IF([test "$with_mpi$tutti_have_mpi" = yesno],
      [AC_MSG_ERROR([cannot build an MPI program with the flags of "${MPICC:-mpicc} -show"; check MPICC])])
  ])
  AC_SUBST([MPI_CFLAGS])
  AC_SUBST([MPI_LIBS])
  AM_CONDITIONAL([HAVE_MPI], [test "$tutti_have_mpi" = yes])
  AM_CONDITIONAL([PRELOAD], [test "$with_mpi" != no])
])
