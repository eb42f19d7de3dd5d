#!/usr/bin/env bash
# Every failure that Tutti promises to name, on shared memory and TCP, and a short soak. The tests mostly wait, so
# several run at once. Those with namespaces need root.
#
#   [FAULTS_SLACK=0] [FAULTS_AT_ONCE=6] tests/faults/run.sh BUILD_DIR [PYTEST_OPTION]...
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
cd "${1:?usage: run.sh BUILD_DIR}"
make -s tests/faults/rank examples/shrink >/dev/null
pytests 900 /usr/bin/python3 "$here" -m "not verbs and not long" -n "${FAULTS_AT_ONCE:-6}" "${@:2}"
all_passed
