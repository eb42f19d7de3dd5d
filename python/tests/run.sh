#!/usr/bin/env bash
# The Python packages: installs them outside the checkout, with the library of a build, and checks that.
#
#   python/tests/run.sh BUILD_DIR [PREFIX]
#
# PREFIX is one of scripts/needs. With torch or torch_newest, PyTorch's own tests run too. frameworks and arrays have
# only their own tests, which run where the loopback interface is the only one.
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "${1:?usage: run.sh BUILD_DIR [PREFIX]}" && pwd) || exit
# shellcheck source=tests/checks.sh
. "$root/tests/checks.sh"

python=${XDG_CACHE_HOME:-$HOME/.cache}/tutti/conda/${2:-torch}/bin/python
if [ ! -x "$python" ]; then
  skip "the Python packages" "there is no $python"
  all_passed
  exit
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
"$python" -m venv --system-site-packages --without-pip venv && python=$scratch/venv/bin/python
export PYTHONPATH=$scratch/site PYTHONDONTWRITEBYTECODE=1 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

# offline FILE
offline() {
  printf '#!/bin/sh\nexec unshare --map-root-user --net sh -c %q - %q "$@"\n' 'ip link set lo up && exec "$@"' "$python" >offline
  chmod +x offline
  if ./offline -c ''; then pytests 3000 ./offline "$root/python/tests/long/$1"; else skip "$1" "it needs a network namespace"; fi
}

# The optimiser would take longer than the tests do. wheels.sh has what users get.
check "Python: the packages build and install" env TUTTI_BUILD="$build" PYTHON_CXXFLAGS='-O0 -g0' \
  timeout 900 "$python" -m pip install --no-build-isolation --no-deps --no-index --target site "$root"
all_passed || exit
case ${2:-} in
  frameworks) offline frameworks.py ;;
  arrays) offline libraries.py ;;
  *)
    left_out=(--ignore "$root/python/tests/long")
    [ -n "${2:-}" ] || left_out+=(--ignore "$root/python/tests/parallelism.py")
    pytests 900 "$python" "$root/python/tests" "${left_out[@]}"
    check "PyTorch: the example under torchrun" prints 'step 100: loss 0\.0' timeout 300 \
      "$python" -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2 "$root/examples/train_ddp.py"
    if [ -n "${2:-}" ]; then check "PyTorch: its own distributed_test" timeout 3600 "$python" "$root/python/conformance/run.py"; fi
    ;;
esac
all_passed
