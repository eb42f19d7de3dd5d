#!/usr/bin/env bash
# Builds the wheels, and tests them on a system that has only glibc, libstdc++ and a Python: no compiler, and none of the
# libraries that Tutti is built with.
#
#   python/tests/wheels.sh BUILD_DIR
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "${1:?usage: wheels.sh BUILD_DIR}" && pwd) || exit
# shellcheck source=tests/checks.sh
. "$root/tests/checks.sh"
conda=${XDG_CACHE_HOME:-$HOME/.cache}/tutti/conda wheels=$root/build/wheels
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
export PYTHONDONTWRITEBYTECODE=1 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

# bare PREFIX: makes ./PREFIX, which runs the Python of a new virtual environment on that system.
bare() {
  local file command=("$conda/wheels/bin/bwrap" --die-with-parent --unshare-net --proc /proc --dev /dev --tmpfs /tmp)
  for file in /sys /etc/passwd /etc/hosts "$conda/$1" "$root" \
    $(dpkg-query -L libc6 libstdc++6 libgcc-s1 | grep -E '/(ld-|lib)[^/]*\.so[.0-9]*$' | grep -v gconv); do
    command+=(--ro-bind "$file" "$file")
  done
  "$conda/$1/bin/python" -m venv --system-site-packages --without-pip "$1.venv" || return
  command+=(--bind "$scratch" "$scratch" --chdir "$scratch" "$scratch/$1.venv/bin/python")
  printf '#!/usr/bin/env bash\nexec %s "$@"\n' "${command[*]@Q}" >"$1" && chmod +x "$1"
}
# install_for PREFIX DISTRIBUTION
install_for() { bare "$1" && timeout 300 "./$1" -m pip install --no-index --find-links "$wheels" "$2"; }
release_of() { "$conda/$1/bin/python" -c 'import torch; print(*torch.__version__.split(".")[:2], sep=".")'; }

from_git() {
  CXXFLAGS=-O0 timeout 1500 "$conda/wheels/bin/python" -m pip install --no-build-isolation --no-index --target from_git \
    "git+file://$root" && PYTHONPATH=from_git timeout 60 "$conda/wheels/bin/python" -c 'import tutti; tutti.init().barrier()'
}

check "wheels: they build" env TUTTI_BUILD="$build" timeout 3000 "$root/scripts/wheels"
all_passed || exit
check "wheels: the core installs" install_for wheels tutti-collectives
pytests 300 ./wheels "$root/python/tests/core"
echo 'import os, tutti; tutti.init(settings={"TUTTI_HOST_ID": os.environ["RANK"]}).barrier()' >two_hosts.py
check "wheels: hosts with no libibverbs use TCP, and say nothing" test "$(timeout 60 ./wheels -m tutti -n 2 two_hosts.py 2>&1; echo $?)" = 0
check "wheels: verbs says what it lacks" refuses 'RDMA needs libibverbs' env TUTTI_TRANSPORT=verbs timeout 60 ./wheels -m tutti -n 2 two_hosts.py
for prefix in torch torch_newest; do
  check "wheels: the core alone installs beside $prefix" install_for $prefix tutti-collectives
  distribution=tutti-torch-$(release_of $prefix)
  check "wheels: it names $distribution" refuses "install the wheel of $distribution" timeout 120 ./$prefix -c 'import tutti_torch'
  check "wheels: $distribution installs" install_for $prefix "$distribution"
  pytests 600 ./$prefix "$root"/python/tests/{switch,training}.py
done
check "wheels: pip installs from a git URL" from_git
all_passed
