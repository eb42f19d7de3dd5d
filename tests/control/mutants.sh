#!/usr/bin/env bash
# Breaks the control plane's rules one at a time, and checks that the simulation finds each.
#
#   tests/control/mutants.sh BUILD_DIR
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
top=$(cd "$(dirname "$0")/../.." && pwd)
# shellcheck source=tests/checks.sh
. "$top/tests/checks.sh"
cd "${1:?usage: mutants.sh BUILD_DIR}" || exit
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
read -ra compiler < <(configured . CXX)

compile() { "${compiler[@]}" -std=c++20 -O1 -I"$top" -I"$top/include" -c "$1" -o "$2"; }
for file in lib/control/{membership,agreement} lib/base/{error,parse} tests/control/{promises,scenario,simulate,simulator}; do
  compile "$top/$file.cc" "$work/${file##*/}.o" || exit
done

# caught FILE OLD NEW
caught() {
  local source objects
  source=$(<"$top/lib/control/$1.cc")
  [[ $source == *"$2"* ]] || { echo "lib/control/$1.cc no longer has this rule" && return 1; }
  echo "${source/"$2"/"$3"}" >"$work/mutant.cc"
  mapfile -t objects < <(find "$work" -name '*.o' ! -name "$1.o")
  compile "$work/mutant.cc" "$work/mutant" && "${compiler[@]}" "${objects[@]}" "$work/mutant" -o "$work/simulate" &&
    refuses '^seed [0-9]+:' timeout 600 "$work/simulate" 1 100000
}

check "a minority that shrinks" caught agreement 'if (roster_.minority) return true;' 'if (true) return true;'
check "a tie that both sides win" caught agreement 'membership_.present(lowest) && holds(lowest)' true
check "expelled ranks that count as exited" caught agreement '== MemberState::exited) continue' '!= MemberState::present) continue'
check "a coordinator that is never replaced" caught agreement 'can_lead(coordinator) && !overdue' true
check "a shrink with no deadline" caught agreement 'now - wait.began > 2 * wait.request.timeout + roster_.longest_silence()' false
check "an outage that counts against the absent" caught agreement 'now - wait.calm >' 'now - wait.began >'
check "a verdict without a majority" caught membership 'cut_off_ = in_doubt_ = true;' 'alert_->majority = true, alert_->since = {};'
check "a minority that floods its verdicts" caught membership 'cut_off_ ? write_off(rank,' 'false ? write_off(rank,'
check "a verdict before the limit" caught membership 'limit = roster_.keepalive +' 'limit = roster_.keepalive / 2 +'
check "a rank that trusts only its own ears" caught membership 'host.heard, host.alive}' 'host.heard}'
check "a rank that never gives up" caught membership '!cut_off_ && !majority_of_hosts(lives)' false
all_passed
