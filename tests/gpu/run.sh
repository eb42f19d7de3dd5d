#!/usr/bin/env bash
# GPU buffers, on the stand-in for the CUDA driver or, with --real, on this machine's own.
#
#   tests/gpu/run.sh BUILD_DIR [--real]
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "${1:?usage: run.sh BUILD_DIR [--real]}" && pwd) || exit
# shellcheck source=tests/checks.sh
. "$root/tests/checks.sh"
cd "$build" || exit

if ! header=$(make -s cuda-header); then
  skip "GPU buffers" "there is no cuda.h; run scripts/needs test, or set CUDA_INCLUDE to its folder"
  all_passed
  exit
fi
check "GPU: the tests build, and Tutti's declarations agree with NVIDIA's" make -j"$(nproc)" all tests/gpu/gpu_test
all_passed || exit

filter='Gpu*'
if [ "${2:-}" != --real ]; then
  export LD_LIBRARY_PATH=$build/tests/gpu/strict${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  filter='*'
fi
gtests GPU timeout 900 tests/gpu/gpu_test --gtest_filter="$filter"

bench() { timeout 120 ./tutti-bench --local 2 --buffers cuda --iterations 1 --validate "$@"; }
for command in allreduce broadcast gatherv latency; do
  check "GPU: tutti-bench $command" prints '1048576 .* pass' bench $command --sizes 16:1M --factor 256
done
check "GPU: tutti-info lists them" prints '^GPU 0 \(.*\): nearest card: ' ./tutti-info
CUDA_VISIBLE_DEVICES='' check "GPU: tutti-bench says that there is none" refuses CUDA_ERROR_NO_DEVICE bench allreduce
if [ "${2:-}" != --real ]; then
  check "GPU: tutti-bench names the one that is full" refuses 'GPU 0 .* cannot allocate 2 GiB: out of memory' \
    bench allreduce --sizes 2G
fi

# under_preload MPI. The setting asks for Tutti's own way, and stands in for a GPU's device files.
under_preload() {
  local folder=tests/gpu/$1 flags=(-std=c99 -D_GNU_SOURCE -I"$root" -isystem "$header")
  mkdir -p "$folder" && "mpicc.$1" "${flags[@]}" -shared -fPIC "$root/tests/gpu/mpi/aware.c" -o "$folder/aware.so" &&
    "mpicc.$1" "${flags[@]}" "$root/tests/gpu/mpi/program.c" "$PWD/$folder/aware.so" -o "$folder/program" &&
    TUTTI_GPU_BUFFERS=1 prints 'all is right, with 0 packs' timeout 120 "mpirun.$1" -np 2 ./tutti-run "$folder/program"
}
# with_device FILE MPI [VARIABLE=VALUE]...: a job on a host that has this device, whose program loads no driver.
with_device() {
  # shellcheck disable=SC2016  # the inner shell expands them
  local add='mkdir -p "$1" && mount --rbind /dev "$1" && mount -t tmpfs none /dev && ln -s "$1"/* /dev && touch "/dev/$2" && exec "${@:3}"'
  unshare -rm bash -c "$add" bash "$PWD/tests/gpu/dev" "$1" env TUTTI_LOG=info "${@:3}" \
    timeout 120 "mpirun.$2" -np 2 ./tutti-run "tests/gpu/$2/program" host
}
left_to_mpi() {
  prints 'leaving this job to MPI: the host has an NVIDIA GPU' with_device nvidiactl "$1" &&
    prints 'leaving this job to MPI: the host has an AMD' with_device kfd "$1" UNAWARE=1 &&
    prints ' 0 passed to MPI' with_device nvidiactl "$1" UNAWARE=1 &&
    prints ' 0 passed to MPI' with_device kfd "$1" TUTTI_MPI_HOST_BUFFERS=1
}
for mpi in openmpi mpich; do
  if command -v mpicc.$mpi >/dev/null; then
    check "GPU: the preload under $mpi" under_preload $mpi
    if unshare -rm true 2>/dev/null; then
      check "GPU: its devices decide whether $mpi keeps a job" left_to_mpi $mpi
    else
      skip "GPU: its devices decide whether $mpi keeps a job" "there are no user namespaces"
    fi
  else
    skip "GPU: the preload under $mpi" "it is not installed"
  fi
done
all_passed
