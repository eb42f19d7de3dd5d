#!/usr/bin/env bash
# libtutti-mpi and libtutti-pmpi, under Debian's Open MPI and MPICH, with our programs and with other people's.
#
#   tests/mpi/run.sh BUILD_DIR
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "${1:?usage: run.sh BUILD_DIR}" && pwd) || exit
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
export TUTTI_LOG=info
# Without a single-copy mechanism, a large message needs both of its ends to make progress.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none UCX_TLS=posix,self
# Open MPI 4.1's tuned collectives can hang when ranks give different datatypes.
export OMPI_MCA_coll=^tuned
handled='tutti: [1-9][0-9]* collectives handled'

# For the MPI that the build does not use, a folder of its own borrows the build's libtutti.
build_for_mpi() {
  local options
  make -s -C "$build" -j2 libtutti.la || return
  if [ "$folder" != "$build" ] && [ ! -f "$folder/Makefile" ]; then
    mkdir -p "$folder/.libs"
    ln -sf "$build/libtutti.la" "$folder"
    ln -sf "$build"/.libs/libtutti.so* "$folder/.libs"
    mapfile -t options < <("$build/config.status" --config | xargs -r printf '%s\n')
    env -C "$folder" "$here/../../configure" -q "${options[@]}" --with-mpi MPICC="mpicc.$mpi" || return
  fi
  make -s -C "$folder" -j2 -o libtutti.la tests/mpi/{differential,init_mpi,linked_first,semantics}
}

# launch RANKS COMMAND...
launch() { timeout -k 5 120 "mpiexec.$mpi" -n "$@" </dev/null; }
preloaded() { launch "$1" env LD_PRELOAD="$folder/.libs/libtutti-pmpi.so" "${@:2}"; }
semantics() { prints "$handled" preloaded "$ranks" "$programs/semantics" "$@"; }

# same_as_mpi SEED RANKS LAUNCHER PROGRAM...: the results are MPI's own, and the finalize line has the exact counts.
same_as_mpi() {
  local expected rank plain=plain.$mpi.$1.$2
  [ -f "$plain.out" ] || launch "$2" "$programs/differential" "$1" "$steps" "$plain" >"$plain.out" || return
  expected=$(sed -n 's/^expect //p' "$plain.out")
  rm -f tutti.*
  prints "^tutti: $expected\$" "$3" "$2" "${@:4}" "$1" "$steps" tutti || return
  for ((rank = 0; rank < $2; rank++)); do
    [ "$(wc -l <"tutti.$rank")" = "$steps" ] && diff "$plain.$rank" "tutti.$rank" || return
  done
}

silent() { [ -z "$(TUTTI_LOG='' preloaded 2 "$programs/semantics" progress 2>&1 || echo failed)" ]; }

own_programs() {
  check "$mpi: tutti_init_mpi" launch 3 "$programs/init_mpi"
  check "$mpi: same results with the preload, 2 ranks" same_as_mpi 1 2 preloaded "$programs/differential"
  check "$mpi: same results when linked first" same_as_mpi 1 2 launch "$programs/linked_first"
  check "$mpi: bad arguments reach the error handler" semantics bad_arguments
  check "$mpi: Tutti's failure reaches the error handler" semantics handled_mismatch
  check "$mpi: the default error handler ends the job" refuses 'tutti: .*ranks differ' semantics fatal_mismatch
  check "$mpi: MPI_THREAD_MULTIPLE" prints 'tutti: 600 collectives handled, 0 passed' semantics threads
  check "$mpi: pending sends and receives progress" semantics progress
  check "$mpi: communicators are freed with MPI's" semantics freed_communicators
  check "$mpi: reused handles, and collectives in destructors" semantics reused_handles
  check "$mpi: one address for both buffers, and MPI_BOTTOM" semantics odd_addresses
}

# HPL's input, for a matrix of 500 on 2 by 2 ranks.
hpcc_passes() {
  sed 's/^1000 /500  /' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt &&
    prints "$handled" preloaded 4 hpcc && grep -x 'Success=1' hpccoutf.txt && grep PASSED hpccoutf.txt &&
    ! grep -E 'FAILED|^MPIRandomAccess.*_Errors=[1-9]|\(failed\)' hpccoutf.txt
}

with_openmpi() {
  ranks=3 steps=1500
  own_programs
  check "$mpi: same results with the preload, 3 ranks" same_as_mpi 2 3 preloaded "$programs/differential"
  steps=600 check "$mpi: same results with the preload, 5 ranks" same_as_mpi 3 5 preloaded "$programs/differential"
  check "$mpi: same results over TCP" \
    same_as_mpi 2 3 preloaded TUTTI_TRANSPORT=tcp TUTTI_INTERFACE=lo "$programs/differential"
  check "$mpi: a late rank is warned of, and waited for" prints 'warning: .*no progress.*rank 1' \
    preloaded 2 TUTTI_STALL_WARNING=300ms "$programs/semantics" late_rank
  check "$mpi: TUTTI_TIMEOUT sets a deadline" refuses 'tutti: .*no progress.*rank 1' \
    preloaded 2 TUTTI_TIMEOUT=300ms "$programs/semantics" late_rank
  check "$mpi: what Tutti cannot set up is left to MPI" prints 'tutti: 0 collectives handled, 3 passed' \
    preloaded 2 TUTTI_TRANSPORT=pigeon "$programs/semantics" progress
  check "$mpi: nothing is printed by default" silent
  if command -v hpcc >/dev/null; then check "hpcc" hpcc_passes; else skip "hpcc" "it is not installed"; fi
  if /usr/bin/python3 -c 'import mpi4py' 2>/dev/null; then
    check "mpi4py" prints 'all correct' prints "$handled, 0 passed" \
      preloaded 3 /usr/bin/python3 -m mpi4py "$here/with_mpi4py.py"
  else
    skip "mpi4py" "python3-mpi4py is not installed"
  fi
}

# Intel's MPI has MPICH's binary interface.
imb_runs_through() {
  I_MPI_ROOT=$intel PATH=$intel/bin:$PATH LD_LIBRARY_PATH=$intel/lib I_MPI_FABRICS=shm \
    prints 'All processes entering MPI_Finalize' prints "$handled" timeout -k 5 120 "$intel/bin/mpiexec" -n 2 \
    env LD_PRELOAD="$folder/.libs/libtutti-pmpi.so" "$intel/bin/IMB-MPI1" -msglog 0:20 -iter 20 </dev/null
}

# MPICH never yields, so it crawls with more ranks than cores.
with_mpich() {
  ranks=2 steps=1500 intel=${XDG_CACHE_HOME:-$HOME/.cache}/tutti/conda/impi
  own_programs
  steps=200 check "$mpi: same results with the preload, 3 ranks" same_as_mpi 2 3 preloaded "$programs/differential"
  if [ -x "$intel/bin/IMB-MPI1" ]; then check "IMB-MPI1" imb_runs_through; else skip "IMB-MPI1" "there is no $intel"; fi
}

for mpi in openmpi mpich; do
  if ! command -v "mpicc.$mpi" >/dev/null; then
    skip "$mpi" "there is no mpicc.$mpi"
    continue
  fi
  folder=$build/$mpi before=$failures
  [[ $(configured "$build" MPI_CFLAGS) != */$mpi* ]] || folder=$build
  programs=$folder/tests/mpi
  check "$mpi: the libraries build" build_for_mpi
  [ "$failures" != "$before" ] || "with_$mpi"
done
all_passed
