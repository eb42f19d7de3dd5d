#!/usr/bin/env bash
# Every failure that Tutti promises to name, on shared memory and TCP, and a short soak. The tests mostly wait, so
# several run at once. Those with namespaces need root.
#
#   [FAULTS_SLACK=2] [FAULTS_AT_ONCE=6] tests/faults/run.sh BUILD_DIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
cd "${1:?usage: run.sh BUILD_DIR}"
make -s tests/faults/rank examples/shrink >/dev/null
python=$(python3 -c 'import sys; print(sys.executable)') # past any wrapper, as it starts a hundred times
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT

# Status 77 is a test that cannot run here, and has said why.
attempt() {
  local status=0
  timeout 300 "${@:2}" >"$1" 2>&1 || status=$?
  [ "$status" != 77 ] || touch "$1.skipped"
  cat "$1"
  return "$status"
}

report() {
  local log=$results/$BASHPID verdict
  verdict=$(check "$1" attempt "$log" "${@:2}")
  [ ! -e "$log.skipped" ] || verdict=$(skip "$1" "$(tail -n 1 "$log")")
  echo "$verdict" | tee -a "$results/verdicts"
}

# start NAME COMMAND...
start() {
  while (($(jobs -pr | wc -l) >= ${FAULTS_AT_ONCE:-6})); do wait -n || true; done
  report "$@" &
}

start "soak, 40 runs" "$here/soak.py" --runs 40 --at-once 2
for transport in tcp shm; do
  names=$("$python" -S "$here/scenarios.py" $transport)
  for name in $names; do start "$transport: ${name//_/ }" "$python" -S "$here/scenarios.py" $transport "$name"; done
done
wait
grep -q ^PASS "$results/verdicts" && ! grep -q ^FAIL "$results/verdicts"
