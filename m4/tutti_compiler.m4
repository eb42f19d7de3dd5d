dnl Checks for C++20, and sets TUTTI_FLAGS, which every compile and link uses, from the developer options.
AC_DEFUN([TUTTI_COMPILER], [
  AC_MSG_CHECKING([whether $CXX has C++20])
  tutti_saved_flags=$CXXFLAGS
  CXXFLAGS="$CXXFLAGS -std=c++20"
  AC_COMPILE_IFELSE(
    [AC_LANG_PROGRAM([[#include <atomic>
                       #include <span>]], [[int x = 0; return std::atomic_ref(x).load() + std::span(&x, 1).empty();]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([Tutti needs a C++20 compiler and library, such as g++ 12 or clang 14; name one with CXX])])
  CXXFLAGS=$tutti_saved_flags

  TUTTI_FLAGS="-pthread -Wall -Wextra -Wno-missing-field-initializers"
  AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
  AS_IF([test "$enable_werror" = yes], [TUTTI_FLAGS="$TUTTI_FLAGS -Werror"])
  AC_ARG_WITH([sanitizer], [AS_HELP_STRING([--with-sanitizer=LIST], [build with -fsanitize=LIST])])
  AS_IF([test "${with_sanitizer:-no}" != no],
    [TUTTI_FLAGS="$TUTTI_FLAGS -fsanitize=$with_sanitizer -fno-sanitize-recover=all -fno-omit-frame-pointer"])
  AC_ARG_ENABLE([unity], [AS_HELP_STRING([--disable-unity], [compile each file by itself, for quick rebuilds])])
  AM_CONDITIONAL([UNITY], [test "$enable_unity" != no])
  AC_SUBST([TUTTI_FLAGS])
])
