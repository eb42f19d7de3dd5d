#!/usr/bin/env bash
# Debian's Rmpi gives the same answers with and without the preload.
#
#   tests/mpi/rmpi.sh BUILD_DIR
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
build=$(cd "${1:?usage: rmpi.sh BUILD_DIR}" && pwd) || exit
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

job() { TUTTI_LOG=info timeout -k 5 120 mpirun.openmpi -np 3 "${@:2}" Rscript "$here/rmpi.R" "$scratch/$1" </dev/null; }
same_answers() {
  job plain && prints 'tutti: [1-9][0-9]* collectives handled, 0 passed' job tutti "$build/tutti-run" &&
    grep 'sum = c(NA, NaN, 4.5, NA)' "$scratch/plain" && diff "$scratch/plain" "$scratch/tutti"
}

if Rscript -e 'stopifnot(nzchar(system.file(package = "Rmpi")))' >/dev/null 2>&1; then
  check "Rmpi gives the same answers" same_answers
else
  skip "Rmpi" "r-cran-rmpi is not installed"
fi
all_passed
