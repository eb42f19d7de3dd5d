#!/usr/bin/env bash
# Builds the Debian and conda packages from the tarball of make dist, unoptimised, by the commands of
# docs/deployment.md. Each is installed in a clean place, and runs an MPI program there.
#
#   tests/packages.sh BUILD_DIR [debian|conda]
# shellcheck disable=SC2317,SC2016  # functions are called through check, and start other shells
set -uo pipefail
top=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/checks.sh
. "$top/tests/checks.sh"
build=$(cd "${1:?usage: packages.sh BUILD_DIR [debian|conda]}" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
PATH=$PATH:${XDG_CACHE_HOME:-$HOME/.cache}/tutti/conda/rattler/bin
export CCACHE_NOHASHDIR=1

unpack() { mkdir -p "$1/tutti" && tar -xf "$build/packaged.tar.gz" -C "$1/tutti" --strip-components=1 && cd "$1/tutti" || return; }
documented() { grep -m1 -- "$1" "$top/docs/deployment.md"; }

# works PREFIX ETC: with nothing but the installation's own files. It runs in a shell of its own.
cat >works <<'SH'
set -ex
PATH=$1/bin:$PATH
tutti-bench allreduce -n 2 -m 8 -i 2 --validate
tutti-status
echo 'log = info' >"$2/tutti.conf"
tutti-info | grep "TUTTI_LOG .*$2/tutti.conf line 1"
timeout 60 mpirun.openmpi -np 2 tutti-run "$(dirname "$0")/plain" 2>&1 | grep '2 collectives handled'
preload=$("$1/libexec/tutti/task-prolog") && test -e "${preload#*=}"
grep -F "${preload#*=}" "$1"/share/modulefiles/tutti/*
SH

# The system's folders are overlaid in a mount namespace, so dpkg leaves nothing behind.
debian() {
  unpack debian && DEB_CXXFLAGS_SET=-O0 DEB_BUILD_OPTIONS=noautodbgsym bash -ec "$(documented dpkg-buildpackage)" &&
    unshare --mount bash -ec '
      mkdir layers && mount -t tmpfs none layers
      for folder in usr etc var; do
        mkdir layers/$folder{,.work}
        mount -t overlay none -o "lowerdir=/$folder,upperdir=$PWD/layers/$folder,workdir=$PWD/layers/$folder.work" /$folder
      done
      dpkg --no-triggers -i ../*.deb
      bash ../../works /usr /etc
      cc examples/allreduce.c $(pkg-config --cflags --libs tutti) -o sum && ./sum
      dpkg --no-triggers --purge tutti libtutti-dev libtutti-mpi0 libtutti0 && test ! -e /usr/bin/tutti-run'
}

conda() {
  unpack conda && EXTRA_CXXFLAGS=-O0 bash -ec "$(documented 'rattler-build build')" &&
    micromamba create -q -y -p "$scratch/prefix" --override-channels -c "$PWD/../channel" -c conda-forge tutti &&
    mkdir -p "$scratch/prefix/etc" && bash "$scratch/works" "$scratch/prefix" "$scratch/prefix/etc"
}

same_version() {
  local version
  version=$(configured "$build" VERSION)
  cd "$top/packaging" && grep -F "tutti ($version)" debian/changelog && grep -x "  version: $version" conda/recipe.yaml &&
    grep -F "version(\"$version\")" spack/package.py
}

check "the recipes have this version" same_version
make -s -C "$build" dist distdir=packaged >/dev/null && mpicc.openmpi "$top/tests/faults/plain_mpi.c" -o plain || exit
if [ "${2:-debian}" = debian ]; then
  if command -v dh >/dev/null && unshare --mount true; then
    check "the Debian packages build, install and run" debian
  else
    skip "the Debian packages" "they need debhelper, and root"
  fi
fi
if [ "${2:-conda}" = conda ]; then
  if command -v rattler-build >/dev/null && command -v micromamba >/dev/null; then
    check "the conda package builds, installs and runs" conda
  else
    skip "the conda package" "it needs rattler-build and micromamba"
  fi
fi
all_passed
