#!/usr/bin/env bash
# mpi4py with the preload, on Soft-RoCE in a guest. The build must be against Open MPI, as Debian's mpi4py is.
#
#   tests/mpi/guest.sh BUILD_DIR
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "${1:?usage: guest.sh BUILD_DIR}" || exit
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"

# MPI itself keeps to shared memory, so every packet that the device counts is Tutti's.
# Open MPI and hwloc are spared the search for hardware, which is slow under emulation.
in_guest() {
  export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm OMPI_MCA_coll=basic,self,libnbc HWLOC_PLUGINS_PATH=/none
  prints 'all correct' prints 'verbs to the last rank' prints 'tutti: [1-9][0-9]* collectives handled, 0 passed' \
    timeout -k 5 400 mpiexec.openmpi -n 2 \
    -x LD_PRELOAD="$PWD/.libs/libtutti-pmpi.so" -x TUTTI_TRANSPORT=verbs -x TUTTI_LOG=info \
    /usr/bin/python3 -m mpi4py "$here/with_mpi4py.py" &&
    (($(cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts) > 1000))
}

boot() { make -s libtutti-pmpi.la && "$here/../../scripts/rdma-vm" --timeout 500 -- "$here/guest.sh" .; }

name="mpi4py with the preload, on verbs"
if [ -n "${RDMA_VM_INDEX:-}" ]; then
  in_guest
  exit
elif ! grep -q '^MPI_CFLAGS = .*/openmpi' Makefile; then
  skip "$name" "the build is not against Open MPI"
elif ! /usr/bin/python3 -c 'import mpi4py' 2>/dev/null; then
  skip "$name" "python3-mpi4py is not installed"
elif ! command -v qemu-system-x86_64 >/dev/null; then
  skip "$name" "QEMU is not installed"
else
  check "$name" boot
fi
all_passed
