# What tests share: the reference, checked calls, and ranks as threads. None of it needs GoogleTest.
check_LTLIBRARIES += tests/libsupport.la
tests_libsupport_la_SOURCES = \
  tests/support/elements.cc tests/support/elements.h tests/support/reference.cc tests/support/reference.h \
  tests/support/trial.cc tests/support/trial.h tests/support/world.cc tests/support/world.h

# Assertions take the optimiser longer than they take to run.
%_test.o: CXXFLAGS += -O0
tests/settings_test.o: CPPFLAGS += -DSOURCE_DIR='"$(abs_srcdir)"'

if HAVE_GTEST
test_libs = tests/libsupport.la libcore.la $(GTEST_LIBS)

check_PROGRAMS += tests/unit_test tests/calls_test
TESTS += tests/unit_test tests/calls_test
tests_unit_test_SOURCES = bench/replay.cc tests/api_test.cc tests/checker.cc tests/checker.h tests/cxx_test.cc \
  tests/kernels_test.cc tests/plans_test.cc tests/channel_test.cc tests/settings_test.cc tests/status_test.cc tests/big_host_test.cc \
  tests/hosts_test.cc tests/compression_test.cc tests/encryption_test.cc tests/slots_test.cc
tests_unit_test_LDADD = tools/libstatus.la $(test_libs)
tests_calls_test_SOURCES = tests/calls_test.cc
tests_calls_test_LDADD = $(test_libs)
else
check-local:
	@echo "SKIP: GoogleTest and GoogleMock were not found, so no test was built"
endif

EXTRA_DIST += tests/checks.sh tests/data tests/cross.sh tests/install.sh tests/tools.sh
