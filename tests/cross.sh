#!/usr/bin/env bash
# Cross-compiles for aarch64, and runs the kernel and interface tests under qemu-user. Debian's arm64 libraries are
# unpacked into the build folder, so nothing is installed.
#
#   tests/cross.sh BUILD_DIR
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
top=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/checks.sh
. "$top/tests/checks.sh"
mkdir -p "${1:?usage: cross.sh BUILD_DIR}" && cd "$1" || exit
root=$PWD/arm64 libraries=$PWD/arm64/usr/lib/aarch64-linux-gnu:$PWD/arm64/lib/aarch64-linux-gnu

unpack() {
  [ ! -d "$root" ] || return 0
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State::Lists=$PWD/debs/lists" -o "Dir::Cache=$PWD/debs/cache" -o Dir::State::Status=/dev/null)
  mkdir -p debs/lists/partial debs/cache && cd debs && "${apt[@]}" update &&
    "${apt[@]}" download libibverbs{1,-dev} librdmacm{1,-dev} libnl-{3,route-3}-{200,dev} libhwloc{15,-dev} libudev1 \
      libhwy{1,-dev} libsodium{23,-dev} libgcrypt20{,-dev} libgpg-error{0,-dev} libzstd{1,-dev} libg{test,mock}-dev &&
    for package in *.deb; do dpkg -x "$package" "$root"; done
}

compile() {
  export PKG_CONFIG_LIBDIR=$root/usr/lib/aarch64-linux-gnu/pkgconfig PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG=pkg-config
  "$top/scripts/build" . --host=aarch64-linux-gnu --without-mpi --disable-static --enable-werror CXXFLAGS=-O2 \
    CPPFLAGS="-isystem $root/usr/include -isystem $root/usr/include/aarch64-linux-gnu" \
    LDFLAGS="-Wl,-rpath-link,$libraries" -- all tests/unit_test
}

check "the arm64 libraries unpack" unpack
check "everything builds for aarch64" compile
gtests "under qemu-user" timeout 600 \
  qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$libraries" tests/unit_test --gtest_filter='Kernels.*:Cxx.*:UserOps.*'
all_passed
