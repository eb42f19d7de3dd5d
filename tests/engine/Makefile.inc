# The engine's layers on fake links; and its bounds, in a program that watches over every allocation.
if HAVE_GTEST
check_PROGRAMS += tests/engine/layers_test tests/engine/bounds_test
TESTS += tests/engine/layers_test tests/engine/bounds_test
tests_engine_layers_test_SOURCES = tests/engine/execute_test.cc tests/engine/fake_job.h tests/engine/fake_link.h \
  tests/engine/match_test.cc tests/engine/transfer_test.cc
tests_engine_layers_test_LDADD = $(test_libs)

tests_engine_bounds_test_SOURCES = tests/engine/allocations.cc tests/engine/allocations.h tests/engine/bounds_test.cc \
  tests/engine/large_jobs_test.cc tests/engine/shortage_test.cc $(STRICT_DEVICE)
tests_engine_bounds_test_LDFLAGS = $(STRICT_WRAP) \
  -Wl,--wrap=socket,--wrap=accept4,--wrap=memfd_create,--wrap=eventfd,--wrap=epoll_create1
tests_engine_bounds_test_LDADD = $(test_libs)
endif
