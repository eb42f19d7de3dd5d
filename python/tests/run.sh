#!/usr/bin/env bash
# The PyTorch backend: builds a wheel, installs it outside the checkout, and checks that.
#
#   python/tests/run.sh BUILD_DIR [PREFIX]
#
# PREFIX is a PyTorch of scripts/needs. If one is named, PyTorch's own tests run too.
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "${1:?usage: run.sh BUILD_DIR}" && pwd) || exit
# shellcheck source=tests/checks.sh
. "$root/tests/checks.sh"

python=${XDG_CACHE_HOME:-$HOME/.cache}/tutti/conda/${2:-torch}/bin/python
if [ ! -x "$python" ]; then
  skip "the PyTorch backend" "there is no $python"
  all_passed
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
"$python" -m venv --system-site-packages --without-pip venv && python=$scratch/venv/bin/python
export PYTHONPATH=$scratch/site PYTHONDONTWRITEBYTECODE=1 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

# With the compiler and flags of the build, so that a compiler cache already has the library.
install_wheel() {
  CXX=$(configured "$build" CXX) CXXFLAGS="$(configured "$build" TUTTI_FLAGS | grep -o -- -Werror) $(configured "$build" CXXFLAGS)" \
    timeout 900 "$python" -m pip wheel --no-build-isolation --no-deps --no-index "$root" &&
    "$python" -m pip install --no-deps --no-index --target site ./*.whl
}

self_contained() {
  prints libtorch_cpu readelf --dynamic site/tutti_torch/_C.*.so &&
    ! readelf --dynamic site/tutti_torch/_C.*.so | grep -E 'libtutti|PATH' &&
    ! nm --dynamic --defined-only site/tutti_torch/_C.*.so | grep ' tutti_'
}

check "PyTorch: a wheel builds and installs" install_wheel
all_passed || exit
check "PyTorch: the wheel carries the library, and hides it" self_contained
pytests 900 "$python" "$root/python/tests"
check "PyTorch: the example under torchrun" prints 'step 100: loss 0\.0' timeout 300 \
  "$python" -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 "$root/examples/train_ddp.py"
if [ -n "${2:-}" ]; then check "PyTorch: its own distributed_test" timeout 3600 "$python" "$root/python/conformance/run.py"; fi
all_passed
