# tests/verbs/guest.sh runs it.
check_PROGRAMS += tests/heap/on_verbs
tests_heap_on_verbs_SOURCES = tests/heap/on_verbs.cc
tests_heap_on_verbs_LDADD = tests/libsupport.la libtutti.la
tests_heap_on_verbs_LDFLAGS = -no-install -export-dynamic

if HAVE_GTEST
check_PROGRAMS += tests/heap/heap_test
tests_heap_heap_test_SOURCES = tests/heap/heap_test.cc
tests_heap_heap_test_LDADD = $(test_libs)
endif

EXTRA_DIST += tests/heap/guest.sh tests/heap/run.sh tests/mpi/heap_plugin.c tests/mpi/test_heap.py
