#!/usr/bin/env bash
# The heap, with and without its preload.
#
#   tests/heap/run.sh BUILD_DIR [valgrind]
set -uo pipefail
# shellcheck source=tests/checks.sh
. "$(dirname "$0")/../checks.sh"
cd "${1:?usage: run.sh BUILD_DIR [valgrind]}" || exit
heap=$PWD/.libs/libtutti-heap.so

needs_only_libc() { ! readelf -d "$heap" | grep NEEDED | grep -Ev 'lib(c|dl|pthread)\.so'; }

# Such as every child of a job. The block is large, and then the process looks at itself.
idle_without_a_job() {
  LD_PRELOAD=$heap:$PWD/.libs/libtutti.so python3 -c '
import os
block = bytearray(b"x") * (8 << 20)
maps = open("/proc/self/maps").read()
assert "libtutti-heap" in maps and "memfd:tutti" not in maps and len(os.listdir("/proc/self/task")) == 1'
}

# The last option leaves malloc to the preload, and Valgrind's allocator comes next. The tests that are left out measure
# the process, do wrong on purpose, or use what Valgrind replaces.
if [ "${2:-}" = valgrind ]; then
  unfit='Limits.*:Unhooked.*:*Cost*:*GoBack:*KeepsPages*:*Twice:*Huge:*ShareOne*:*CopyNothing:*Protections*:*Raw*:*Hooks*'
  gtests "under Valgrind" timeout 1500 env LD_PRELOAD="$heap" valgrind -q --error-exitcode=9 --exit-on-first-error=yes \
    --leak-check=no --fair-sched=yes --soname-synonyms=somalloc=nouserintercepts \
    tests/heap/heap_test --gtest_filter="-$unfit:*ServesEvery*:*FailsAs*"
  all_passed
  exit
fi

gtests "without the preload" timeout 300 tests/heap/heap_test --gtest_filter='Api.*:Limits.*:Unhooked.*'
gtests "with the preload" timeout 300 env LD_PRELOAD="$heap" tests/heap/heap_test --gtest_filter='-Limits.*'
check "the preload needs only libc" needs_only_libc
check "a process that joins no job is left alone" idle_without_a_job
all_passed
