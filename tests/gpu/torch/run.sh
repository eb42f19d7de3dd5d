#!/usr/bin/env bash
# CUDA tensors in the PyTorch backend. Given a Python whose PyTorch has CUDA, it uses the machine's GPU, and then compares
# Tutti with Gloo. Otherwise it uses the tests' own PyTorch, cuda_device.cc and the stand-in for the driver.
#
#   tests/gpu/torch/run.sh BUILD_DIR [PYTHON]
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
root=$(cd "$(dirname "$0")/../../.." && pwd)
build=$(cd "${1:?usage: run.sh BUILD_DIR [PYTHON]}" && pwd) || exit
# shellcheck source=tests/checks.sh
. "$root/tests/checks.sh"

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tutti/conda/torch
python=${2:-$prefix/bin/python}
if ! command -v "$python" >/dev/null; then
  skip "CUDA tensors" "there is no $python"
  all_passed
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
export PYTHONPATH=$scratch/site:$root/python/tests PYTHONDONTWRITEBYTECODE=1 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

build_device() {
  local header
  header=$(make -s -C "$build" cuda-header) && make -s -C "$build" tests/gpu/strict/libcuda.so.1 &&
    g++ -std=c++20 -shared -fPIC -I"$root" -I"$root/include" -isystem "$header" -isystem "$prefix/include" \
      "$root/tests/gpu/torch/cuda_device.cc" -Wl,-soname,libtorch_cuda.so -o "$CUDA_DEVICE_LIBRARY" \
      "$prefix"/lib/lib{c10,torch_cpu}.so "$build/tests/gpu/strict/libcuda.so.1"
}

check "CUDA tensors: the backend builds" env TUTTI_BUILD="$build" \
  timeout 1500 "$python" -m pip install --no-build-isolation --no-deps --no-index --target site "$root"
if [ $# = 1 ]; then
  export CUDA_DEVICE_LIBRARY=$scratch/libtorch_cuda.so LD_LIBRARY_PATH=$build/tests/gpu/strict
  check "CUDA tensors: a device for PyTorch builds" build_device
fi
all_passed || exit
pytests 900 "$python" "$root/tests/gpu/torch/tensors.py"
if [ $# = 2 ]; then
  timeout 1500 "$python" -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 \
    "$root/bench/torch_cuda.py" || check "CUDA tensors: the targets for speed" false
fi
all_passed
