# Tests of the MPI libraries. Each MPI's own compiler builds their programs, through run.sh.
EXTRA_DIST += tests/mpi/threads.sh tests/mpi/conftest.py tests/mpi/differential.cc tests/mpi/draw.h tests/mpi/expect.h tests/mpi/forms.h \
  tests/mpi/fortran.F90 tests/mpi/guest.sh tests/mpi/heap.c tests/mpi/init_mpi.c tests/mpi/run.sh tests/mpi/semantics.cc \
  tests/mpi/stacks.py tests/mpi/test_every_mpi.py tests/mpi/test_preload.py tests/mpi/unknown_mpi.c \
  tests/mpi/with_mpi4py.py tests/mpi/answers.c tests/mpi/late_mpi.py tests/mpi/test_answers.py \
  tests/mpi/numbers.c tests/mpi/test_numbers.py tests/mpi/rmpi.R tests/mpi/rmpi.sh tests/mpi/small_parts.c tests/mpi/test_hosts.py \
  tests/mpi/stuck.c tests/mpi/test_report.py tests/mpi/test_waits.py
