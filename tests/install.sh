#!/usr/bin/env bash
# Installs from the tarball of make dist, and uses the installation as a program outside the tree would.
#
#   tests/install.sh BUILD_DIR            also compares the C ABI with lib/tutti.abi
#   tests/install.sh BUILD_DIR --record   writes that baseline anew, after an addition
# shellcheck disable=SC2317,SC2046  # functions are called through check; pkg-config's output is several words
set -uo pipefail
top=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/checks.sh
. "$top/tests/checks.sh"
build=$(cd "${1:?usage: install.sh BUILD_DIR [--record]}" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
prefix=$scratch/prefix examples=$scratch/source/examples port=$((20000 + $$ % 10000))
export PKG_CONFIG_PATH=$prefix/lib/pkgconfig LD_LIBRARY_PATH=$prefix/lib TUTTI_TIMEOUT=60s

# Unoptimised and for one vector target, because the time is better spent elsewhere. With --with-pic, ccache has the
# static library's objects from the shared one's.
install_tarball() {
  make -s -C "$build" dist distdir=dist && mkdir source source/build && tar -xf "$build/dist.tar.gz" -C source --strip-components=1 &&
    cd source/build && ../configure -q --prefix="$prefix" --enable-werror --with-pic CXX="$(command -v ccache) g++" \
    CPPFLAGS=-DHWY_COMPILE_ONLY_STATIC CXXFLAGS='-O0 -g' &&
    make -s -j"$(nproc)" install && env -u LD_LIBRARY_PATH "$prefix/bin/tutti-bench" allreduce -n 2 -m 8 -c -i 1 &&
    ls "$prefix"/share/man/man1/tutti-{bench,info,run,status}.1
}

complete_tarball() {
  git -C "$top" ls-files | grep -v '^\.' | while read -r file; do [ -e "source/$file" ] || echo "$file"; done | { ! grep .; } &&
    ! tar -xOf "$build/dist.tar.gz" | grep -aq $'\177ELF'
}

only_the_interface() {
  diff <(nm -D --defined-only "$prefix/lib/libtutti.so" | awk '$2 != "A" {print $3}' | sed 's/@@TUTTI_.*/ versioned/' | sort) \
    <(grep -Po 'TUTTI_API .*?\Ktutti_\w+(?=\()' "$prefix/include/tutti/tutti.h" | sed 's/$/ versioned/' | sort) &&
    ! ldd "$prefix/lib/libtutti.so" | grep -i mpi
}

abi_options=(--headers-dir "$prefix/include/tutti" --drop-private-types --exported-interfaces-only --no-architecture)
record_abi() {
  abidw "${abi_options[@]}" --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed --short-locs \
    --drop-undefined-syms --type-id-style hash "$prefix/lib/libtutti.so"
}
# Statuses, types and ops are anonymous enumerators, which no function's type shows.
constants() { cc -E -P "$prefix/include/tutti/tutti.h" -dD | grep -Eo '\bTUTTI_\w+ = [0-9]+|TUTTI_(NO_\w+ |OPAQUE)\(.*' | sort; }

same_abi() {
  record_abi >now.abi && abidiff --no-added-syms "$top/lib/tutti.abi" now.abi &&
    ! comm -23 "$top/lib/tutti.constants" <(constants) | grep .
}
sees_a_break() {
  sed "s/<var-decl name='timeout_ms' type-id='[^']*'/<var-decl name='timeout_ms' $(grep -Po "<type-decl name='int' .*\Kid='\w+'" now.abi | sed -n '1s/^/type-/p')/" now.abi >broken.abi &&
    refuses timeout_ms abidiff --no-added-syms "$top/lib/tutti.abi" broken.abi
}

sums() { [ "$(timeout 60 "${@}" | grep -c 'the sum is 6')" = 4 ]; }
overlaps() {
  TUTTI_TRANSPORT=tcp timeout 60 "$1" 1 2 "127.0.0.1:$port" &
  prints 'is 7.5, over tcp' env TUTTI_TRANSPORT=tcp timeout 60 "$1" 0 2 "127.0.0.1:$port" && wait $!
}

with_pkg_config() {
  cc -std=c99 -pedantic -Wall -Werror "$examples/allreduce.c" $(pkg-config --cflags --libs tutti) -o allreduce &&
    sums mpirun -np 4 ./allreduce &&
    cc "$examples/allreduce.c" $(pkg-config --cflags --libs --static tutti | sed 's/-ltutti/-l:libtutti.a/') -o static &&
    LD_LIBRARY_PATH='' sums mpirun -np 4 ./static &&
    clang++ -std=c++20 -Wall -Werror "$examples/overlap.cc" $(pkg-config --cflags --libs tutti) -o overlap && overlaps ./overlap &&
    pkg-config --libs tutti-mpi tutti-verbs
}

with_cmake() {
  cmake -S "$examples" -B out -DCMAKE_PREFIX_PATH="$prefix" && cmake --build out -j"$(nproc)" && unset LD_LIBRARY_PATH &&
    sums mpirun -np 4 out/allreduce && sums mpirun -np 4 out/allreduce_static && overlaps out/overlap &&
    ! ldd out/allreduce_static | grep libtutti
}

check "the tarball configures, builds and installs" install_tarball
if [ "${2:-}" = --record ]; then
  record_abi >"$top/lib/tutti.abi" && constants >"$top/lib/tutti.constants"
  exit
fi
if git -C "$top" rev-parse 2>/dev/null; then check "the tarball has every file, and no program" complete_tarball; fi
check "libtutti exports its header's functions, versioned, and links no MPI" only_the_interface
check "the C ABI matches its baseline" same_abi
check "that comparison sees a changed field" sees_a_break
if command -v mpirun >/dev/null; then
  check "C and C++ programs with pkg-config, shared and static" with_pkg_config
  check "C and C++ programs with CMake, shared and static" with_cmake
else
  skip "the examples" "there is no mpirun"
fi
all_passed
