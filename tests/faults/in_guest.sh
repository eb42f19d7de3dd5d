#!/usr/bin/env bash
# The checks of guest.sh, run inside both guests from the build folder. Each takes every other test.
set -uo pipefail
: "${RDMA_VM_INDEX:?this cuts the network, so it runs only inside scripts/rdma-vm}"
here=$(dirname "$0")
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
export FAULTS_SLACK=5
python() { timeout "$1" /usr/bin/python3 -S "$here/$2" "${@:3}"; }

# With libraries at fixed addresses, the emulator translates their code once.
echo 0 >/proc/sys/kernel/randomize_va_space

soak() {
  check "verbs: soak, $2 runs from seed $1" \
    python $((100 + 60 * $2)) soak.py --transports verbs --most-ranks 4 --at-once 1 --seed "$1" --runs "$2"
}

if [ "${1:-}" = soak ]; then
  soak $(($2 + RDMA_VM_INDEX * ($3 / 2))) $((($3 + RDMA_VM_INDEX) / 2))
  all_passed
  exit
fi

names=(killed_in_a_call stopped_in_a_large_call counts_differ shrink_down_to_one)
[ "${1:-}" != all ] || mapfile -t names < <(python 100 scenarios.py verbs)
for ((index = RDMA_VM_INDEX; index < ${#names[@]}; index += 2)); do
  check "verbs: ${names[index]//_/ }" python 300 scenarios.py verbs "${names[index]}"
done
check "guest $RDMA_VM_INDEX: the other guest falls silent" python 400 scenarios.py guests a_guest_falls_silent
all_passed
