#!/usr/bin/env bash
# The preload's threads, in a build with ThreadSanitizer. MPI's own code is not instrumented, and so is left out.
#
#   tests/mpi/threads.sh BUILD_DIR
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
cd "${1:?usage: threads.sh BUILD_DIR}" || exit
export TSAN_OPTIONS=ignore_noninstrumented_modules=1:halt_on_error=1 TUTTI_LOG=info OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader

OMPI_CXX=clang++ mpicxx.openmpi -std=c++20 -DOMPI_SKIP_MPICXX -fsanitize=thread -I"$here/../.." "$here/semantics.cc" -o semantics || exit
for checks in threads 'progress requests_advance'; do
  read -ra words <<<"$checks"
  check "the preload under ThreadSanitizer: $checks" prints 'tutti: [1-9][0-9]* collectives handled' \
    timeout -k 5 100 mpiexec.openmpi -n 2 ./tutti-run ./semantics "${words[@]}" </dev/null
done
all_passed
