# Tests of failures, with ranks as processes. run.sh and guest.sh run them.
check_PROGRAMS += tests/faults/rank
tests_faults_rank_SOURCES = \
  tests/faults/calls.cc tests/faults/calls.h tests/faults/process.cc tests/faults/process.h \
  tests/faults/wire.cc tests/faults/wire.h tests/faults/rank.cc
tests_faults_rank_LDFLAGS = -Wl,--wrap=recv -Wl,--wrap=_ZN5tutti4core7versionEv,--wrap=ibv_create_qp,--wrap=ibv_destroy_qp
tests_faults_rank_LDADD = tests/libsupport.la libcore.la

check_PROGRAMS += examples/shrink
examples_shrink_SOURCES = examples/shrink.c
# The sanitizers need their C++ runtime.
nodist_EXTRA_examples_shrink_SOURCES = tests/link_as_cxx.cc
examples_shrink_LDADD = libtutti.la

EXTRA_DIST += tests/faults/guest.sh tests/faults/in_guest.sh tests/faults/run.sh \
  tests/faults/admission.py tests/faults/deaths.py tests/faults/growth.py tests/faults/hosts.py tests/faults/job.py \
  tests/faults/limits.py tests/faults/mismatches.py tests/faults/recovery.py tests/faults/conftest.py \
  tests/faults/soak.py tests/faults/stalls.py tests/faults/starts.py tests/faults/tenancy.py \
  tests/faults/compression.py tests/faults/keys.py tests/faults/newcomers.py tests/faults/tampering.py \
  tests/faults/launched.c tests/faults/launchers.py tests/faults/links.py tests/faults/places.py tests/faults/slurm.py \
  tests/faults/networks.py tests/faults/outages.py tests/faults/plain_mpi.c tests/faults/last_call.c \
  tests/faults/deployment.py tests/faults/asking.py tests/faults/status.py
