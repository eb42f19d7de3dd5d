#!/usr/bin/env bash
# libtutti-mpi, the preload and tutti-run, with our programs and with other people's.
#
#   tests/mpi/run.sh BUILD_DIR [PYTEST_OPTION]...
#
# It runs under Debian's Open MPI and MPICH, or under those of stacks.py that --mpi=LIST names.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
cd "${1:?usage: run.sh BUILD_DIR}"
make -s tutti-run libtutti-mpi.la >/dev/null
pytests 1500 /usr/bin/python3 "$here" "${@:2}"
all_passed
