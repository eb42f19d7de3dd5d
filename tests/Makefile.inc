# What tests share: the reference, checked calls, and ranks as threads. None of it needs GoogleTest.
check_LTLIBRARIES += tests/libsupport.la
tests_libsupport_la_SOURCES = \
  tests/support/reference.cc tests/support/reference.h tests/support/trial.cc tests/support/trial.h \
  tests/support/world.cc tests/support/world.h

if HAVE_GTEST
test_libs = tests/libsupport.la libcore.la $(GTEST_LIBS)

check_PROGRAMS += tests/unit_test tests/calls_test
TESTS += tests/unit_test tests/calls_test
tests_unit_test_SOURCES = bench/replay.cc tests/checker.cc tests/checker.h tests/kernels_test.cc tests/plans_test.cc
tests_unit_test_LDADD = $(test_libs)
tests_calls_test_SOURCES = tests/calls_test.cc
tests_calls_test_LDADD = $(test_libs)
endif
