simulator = tests/control/promises.cc tests/control/scenario.cc tests/control/scenario.h tests/control/simulator.cc \
  tests/control/simulator.h

EXTRA_PROGRAMS += tests/control/simulate
tests_control_simulate_SOURCES = tests/control/simulate.cc $(simulator)
tests_control_simulate_LDADD = libcore.la

if HAVE_GTEST
check_PROGRAMS += tests/control/rules_test
TESTS += tests/control/rules_test
tests_control_rules_test_SOURCES = tests/control/rules_test.cc $(simulator)
tests_control_rules_test_LDADD = libcore.la $(GTEST_LIBS)
endif

EXTRA_DIST += tests/control/mutants.sh
