#!/usr/bin/env bash
# GPU buffers, on the stand-in for the CUDA driver or, with --real, on this machine's own.
#
#   tests/gpu/run.sh BUILD_DIR [--real]
set -uo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "${1:?usage: run.sh BUILD_DIR [--real]}" && pwd) || exit
# shellcheck source=tests/checks.sh
. "$root/tests/checks.sh"
cd "$build" || exit

if ! make -s cuda-header; then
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
all_passed
