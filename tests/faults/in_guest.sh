#!/usr/bin/env bash
# The checks of guest.sh, run inside both guests from the build folder. Each takes every other test.
set -uo pipefail
: "${RDMA_VM_INDEX:?this cuts the network, so it runs only inside scripts/rdma-vm}"
here=$(dirname "$0")
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
export FAULTS_SLACK=5 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1

# With libraries at fixed addresses, the emulator translates their code once.
echo 0 >/proc/sys/kernel/randomize_va_space

soak() {
  check "verbs: soak, $2 runs from seed $1" \
    timeout $((100 + 60 * $2)) "$here/soak.py" --transports verbs --most-ranks 4 --at-once 1 --seed "$1" --runs "$2"
}

if [ "${1:-}" = soak ]; then
  soak $(($2 + RDMA_VM_INDEX * ($3 / 2))) $((($3 + RDMA_VM_INDEX) / 2))
  all_passed
  exit
fi

tests=(deaths.py::test_killed_in_a_call stalls.py::test_stopped_in_a_large_call mismatches.py::test_counts_differ
  recovery.py::test_shrink_down_to_one)
[ "${1:-}" != all ] || mapfile -t tests < <(timeout 100 /usr/bin/python3 -m pytest -q --collect-only --assert=plain "$here" |
  sed -n 's|^tests/faults/\(.*\)\[verbs\]$|\1|p')
mine=()
for ((index = RDMA_VM_INDEX; index < ${#tests[@]}; index += 2)); do mine+=("$here/${tests[index]}"); done
[ ${#mine[@]} -gt 0 ] || check "pytest lists the tests" false
# Rewriting assertions takes the emulator too long.
pytests 550 /usr/bin/python3 --assert=plain -m verbs "${mine[@]}" "$here/hosts.py::test_a_guest_falls_silent"
all_passed
