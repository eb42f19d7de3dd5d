#!/usr/bin/env bash
# Everything that needs a verbs device, on Soft-RoCE: first in one guest, then between two.
#
#   tests/verbs/guest.sh BUILD_DIR [one|two|outages]
#
# The outages, of which the pauses add up to half a minute, run only when named.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
cd "${1:?usage: guest.sh BUILD_DIR [one|two|outages]}"
make -s all tests/heap/on_verbs examples/raw_verbs tests/verbs/rank tests/verbs/layer_test >/dev/null

failed=0
boot() {
  local status=0
  "$here/../../scripts/rdma-vm" --guests "$2" --timeout 900 -- "$here/in_guest.sh" "$1" || status=$?
  [ "$status" -le 1 ] || echo "FAIL: the guest run '$1' ended with status $status"
  [ "$status" = 0 ] || failed=1
}
[ "${2:-one}" != one ] || boot one 1
[ "${2:-two}" != two ] || boot two 2
[ "${2:-}" != outages ] || boot outages 2
exit "$failed"
