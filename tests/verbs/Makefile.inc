# Tests of the verbs layer and transport. strict.sh and guest.sh run the long ones, and those that need a device.
check_PROGRAMS += examples/raw_verbs
examples_raw_verbs_SOURCES = examples/raw_verbs.cc
examples_raw_verbs_LDADD = $(VERBS_LIBS)

check_PROGRAMS += tests/verbs/rank
tests_verbs_rank_SOURCES = tests/verbs/rank.cc tests/verbs/page_changes.h
tests_verbs_rank_LDADD = tests/libsupport.la libcore.la

# Not a library: the linker would leave out definitions that libibverbs also has.
STRICT_DEVICE = tests/verbs/strict/fabric.cc tests/verbs/strict/fabric.h tests/verbs/strict/model.h \
  tests/verbs/strict/resources.cc tests/verbs/strict/wire.cc
STRICT_WRAP = -Wl,--wrap=_ZN5tutti4core12LockedMemory3nowEv

check_PROGRAMS += tests/verbs/instructions
tests_verbs_instructions_SOURCES = tests/verbs/instructions.cc tests/verbs/strict_job.h $(STRICT_DEVICE)
tests_verbs_instructions_LDFLAGS = $(STRICT_WRAP)
tests_verbs_instructions_LDADD = tests/libsupport.la libcore.la

if HAVE_GTEST
check_PROGRAMS += tests/verbs/layer_test
TESTS += tests/verbs/layer_test
tests_verbs_layer_test_SOURCES = tests/verbs/device_test.cc tests/verbs/layer_test.cc tests/verbs/topology_test.cc \
  tests/verbs/algorithms_test.cc tests/verbs/rounds.h
tests_verbs_layer_test_LDADD = tests/libsupport.la libcore.la $(VERBS_LIBS) $(GTEST_LIBS)

check_PROGRAMS += tests/verbs/strict_test
TESTS += tests/verbs/strict_test
tests_verbs_strict_test_SOURCES = tests/verbs/choice_test.cc tests/verbs/link_pair.h tests/verbs/link_test.cc \
  tests/verbs/checked_job.h tests/verbs/healing_test.cc tests/verbs/scale_test.cc tests/verbs/page_changes.h \
  tests/verbs/pins_test.cc \
  tests/verbs/collectives_test.cc tests/verbs/rounds.h tests/verbs/strict_job.h $(STRICT_DEVICE)
tests_verbs_strict_test_LDFLAGS = $(STRICT_WRAP)
tests_verbs_strict_test_LDADD = tests/libsupport.la libcore.la $(GTEST_LIBS)

# For strict.sh: the same tests on a damaged copy of the transport, which lies under $(MUTANT).
verbs-mutant: tests/verbs/strict_test$(EXEEXT)
	$(CXX) -I$(MUTANT) $(DEFS) $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(CPPFLAGS) $(AM_CXXFLAGS) -w \
	  -c $(MUTANT)/all.cc -o $(MUTANT)/all.o
	$(CXXLD) $(AM_CXXFLAGS) $(STRICT_WRAP) $(LDFLAGS) -Wl,-S -o $(MUTANT)/test $(MUTANT)/all.o \
	  $(tests_verbs_strict_test_OBJECTS) tests/.libs/libsupport.a .libs/libcore.a \
	  $(libcore_la_LIBADD) $(GTEST_LIBS)
endif

EXTRA_DIST += tests/verbs/guest.sh tests/verbs/in_guest.sh tests/verbs/instructions.sh \
  tests/verbs/strict.sh
