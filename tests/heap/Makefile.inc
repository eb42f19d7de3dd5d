if HAVE_GTEST
check_PROGRAMS += tests/heap/heap_test
tests_heap_heap_test_SOURCES = tests/heap/heap_test.cc
tests_heap_heap_test_LDADD = tests/libsupport.la libtutti.la $(GTEST_LIBS)
tests_heap_heap_test_LDFLAGS = -no-install
endif

EXTRA_DIST += tests/heap/run.sh
