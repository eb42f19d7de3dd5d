#!/usr/bin/env bash
# The failures that apply to verbs, on Soft-RoCE. Two guests share the work, and then lose their link.
#
#   tests/faults/guest.sh BUILD_DIR [all]           without "all", the longer tests are left out
#   tests/faults/guest.sh BUILD_DIR soak SEED RUNS
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "${1:?usage: guest.sh BUILD_DIR [all | soak SEED RUNS]}"
make -s tests/faults/rank examples/shrink >/dev/null

status=0
"$here/../../scripts/rdma-vm" --guests 2 --memory 1024 --timeout $((600 + 10 * ${4:-0})) -- "$here/in_guest.sh" "${@:2}" ||
  status=$?
[ "$status" -le 1 ] || echo "FAIL: the guests ended with status $status"
exit "$status"
