#!/usr/bin/env bash
# Other people's programs with the preload, on Soft-RoCE in a guest.
#
#   tests/mpi/guest.sh BUILD_DIR [mpi4py|lammps]
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "${1:?usage: guest.sh BUILD_DIR [mpi4py|lammps]}" || exit
program=${2:-mpi4py}
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"

# MPI itself keeps to shared memory, so every packet that the device counts is Tutti's.
# Open MPI and hwloc are spared the search for hardware, which is slow under emulation.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm OMPI_MCA_coll=basic,self,libnbc HWLOC_PLUGINS_PATH=/none
launch() { timeout -k 5 400 mpiexec.openmpi -n 2 "$@" </dev/null; }
on_verbs() {
  TUTTI_TRANSPORT=verbs TUTTI_LOG=info prints 'verbs to the last rank' \
    prints 'tutti: [1-9][0-9]* collectives handled, 0 passed' launch ./tutti-run "$@"
}
sent_over() { (($(cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts) > $1)); }

has_mpi4py() { /usr/bin/python3 -c 'import mpi4py'; }
run_mpi4py() { prints 'all correct' on_verbs /usr/bin/python3 -m mpi4py "$here/with_mpi4py.py" && sent_over 1000; }

# The rows of temperature, energy and pressure must be those of plain MPI.
has_lammps() { command -v lmp; }
run_lammps() {
  local melt=(lmp -log none -in /usr/share/lammps/examples/melt/in.melt) rows='^ *[0-9]+( +[-0-9.]+){5} *$' plain output
  plain=$(launch "${melt[@]}" | grep -E "$rows") && output=$(on_verbs "${melt[@]}") && sent_over 100 &&
    diff <(echo "$plain") <(grep -E "$rows" <<<"$output") || ! echo "${output:-}"
}

boot() { make -s tutti-run && "$here/../../scripts/rdma-vm" --timeout 500 -- "$here/guest.sh" . "$program"; }

name="$program with the preload, on verbs"
if [ -n "${RDMA_VM_INDEX:-}" ]; then
  "run_$program"
  exit
elif ! "has_$program" &>/dev/null; then
  skip "$name" "$program is not installed"
elif ! command -v qemu-system-x86_64 >/dev/null; then
  skip "$name" "QEMU is not installed"
else
  check "$name" boot
fi
all_passed
