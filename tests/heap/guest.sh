#!/usr/bin/env bash
# The heap, and pins on ordinary buffers, beside MPIs that cache registrations, on Soft-RoCE; and the heap in a cgroup.
#
#   tests/heap/guest.sh BUILD_DIR [ucx|libfabric|cgroup]...
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "${1:?usage: guest.sh BUILD_DIR [ucx|libfabric|cgroup]...}" || exit
parts=("${@:2}")
[ $# -gt 1 ] || parts=(ucx libfabric cgroup)
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
programs=tests/heap/programs

# launch MPI WORD...: two ranks. Open MPI and hwloc are spared the search for hardware, which is slow under emulation.
launch() {
  local mpiexec=mpiexec.openmpi
  [ "$1" = debian ] || mpiexec=$CONDA/$1/bin/mpiexec
  HWLOC_PLUGINS_PATH=/none timeout -k 5 200 "$mpiexec" -n 2 "${@:2}" </dev/null
}
handled() { TUTTI_LOG=info prints 'tutti: [1-9][0-9]* collectives handled, 0 passed' "$@"; }
sent() { cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts; }

# uses_the_card COMMAND...
uses_the_card() {
  local before
  before=$(sent)
  "$@" && (($(sent) - before > 1000))
}

# beside MPI: first Tutti uses shared memory, so that every packet is MPI's; and then both use the card, with the
# heap and without.
beside() {
  local changes=(remaps frees trims discards discards_raw forks_with_a_window) program=$programs/$1
  uses_the_card handled launch "$1" ./tutti-run --heap "$program" heap_on "${changes[@]}" &&
    TUTTI_TRANSPORT=verbs prints 'verbs to the last rank' handled launch "$1" ./tutti-run --heap "$program" heap_on "${changes[@]}" &&
    TUTTI_TRANSPORT=verbs prints 'verbs to the last rank' handled launch "$1" ./tutti-run "$program" \
      only_collectives_count "${changes[@]::5}"
}

part_ucx() {
  local -x UCX_TLS=rc_verbs,ud_verbs,self UCX_NET_DEVICES=rxe0:1 UCX_MODULES=ib MPIR_CVAR_CH4_NETMOD=ucx
  local -x MPIR_CVAR_NOLOCAL=1 LD_LIBRARY_PATH=$CONDA/mpich/lib
  check "the heap beside MPICH and UCX" beside mpich
}

part_libfabric() {
  # The last makes it register small blocks too.
  local -x FI_PROVIDER='verbs;ofi_rxm' FI_VERBS_IFACE=eth0 FI_UNIVERSE_SIZE=16 FI_OFI_RXM_SAR_LIMIT=16384
  local -x MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 LD_LIBRARY_PATH=$CONDA/mpich/lib
  check "the heap beside MPICH and libfabric" beside mpich
  check "its pins leave room for MPI's" within_locked_limit
}

# With queues that are short enough for the limit.
within_locked_limit() {
  FI_OFI_RXM_MSG_RX_SIZE=16 FI_OFI_RXM_MSG_TX_SIZE=16 FI_OFI_RXM_BUFFER_SIZE=1024 TUTTI_TRANSPORT=verbs \
    prints 'half is left to MPI' handled launch mpich prlimit --memlock=$((32 << 20)) \
    setpriv --bounding-set=-ipc_lock ./tutti-run --heap $programs/mpich pins_and_sends
}

in_a_cgroup() {
  local group=/sys/fs/cgroup/job
  mount -t cgroup2 none /sys/fs/cgroup && echo +memory >/sys/fs/cgroup/cgroup.subtree_control && mkdir $group &&
    echo 400M >$group/memory.max && echo $BASHPID >$group/cgroup.procs &&
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_osc=sm TUTTI_TRANSPORT=shm \
      handled launch debian ./tutti-run --heap $programs/debian fills_160_mib_and_forks &&
    grep 'oom_kill 0' $group/memory.events
}
part_cgroup() { check "a job that fills its cgroup forks" in_a_cgroup; }

compile() {
  local source=("$here/../mpi/heap.c" -O1) mpich=$CONDA/mpich
  mkdir -p $programs && mpicc.openmpi "${source[@]}" -o $programs/debian &&
    gcc "${source[@]}" -I"$mpich/include" -L"$mpich/lib" -Wl,--allow-shlib-undefined -lmpi -o $programs/mpich
}

CONDA=${CONDA_PREFIXES:-${XDG_CACHE_HOME:-$HOME/.cache}/tutti/conda}
name="the heap in a guest"
if [ -n "${RDMA_VM_INDEX:-}" ]; then
  for part in "${parts[@]}"; do "part_$part"; done
elif [ ! -x "$CONDA/mpich/bin/mpiexec" ]; then
  skip "$name" "conda-forge's MPICH is not installed"
elif ! command -v qemu-system-x86_64 >/dev/null; then
  skip "$name" "QEMU is not installed"
else
  make -s tutti-run && compile || exit
  exec "$here/../../scripts/rdma-vm" --timeout 1000 -- env CONDA_PREFIXES="$CONDA" "$here/guest.sh" . "${parts[@]}"
fi
all_passed
