#!/usr/bin/env bash
# The long runs on the strict device, and proof that it bites: copies of the transport, each broken in one place, must
# fail its tests.
#
#   [STRICT_SEEDS=1000] tests/verbs/strict.sh BUILD_DIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
cd "${1:?usage: strict.sh BUILD_DIR}"
make -s tests/verbs/strict_test >/dev/null
seeds=${STRICT_SEEDS:-1000}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

seeded() {
  gtests "$seeds seeds" env STRICT_SEEDS="$seeds" timeout $((60 + seeds)) tests/verbs/strict_test --gtest_filter="$1"
}

# caught FILE CORRECT BROKEN COMPLAINT
caught() {
  local copy=$scratch/lib/transport/verbs source output
  mkdir -p "$copy"
  cp -f "$here"/../../lib/transport/verbs/*.{h,cc} "$copy"
  source=$(cat "$copy/$1")
  [[ $source == *"$2"* ]] || { echo "$1 no longer holds: $2"; return 1; }
  rm -f "$copy/$1"
  printf '%s\n' "${source/"$2"/"$3"}" >"$copy/$1"
  printf '#include "%s"\n' "$copy"/*.cc >"$scratch/all.cc"
  make -s verbs-mutant MUTANT="$scratch" || return 1
  output=$(STRICT_SEEDS=200 timeout 60 "$scratch/test" --gtest_filter='*DeliversRandomTraffic*/mlx5' 2>&1) && return 1
  grep -Eq "$4" <<<"$output" || { echo "$output"; return 1; }
}

for profile in mlx5 irdma bnxt_re; do
  seeded "*DeliversRandomTraffic*/$profile"
  seeded "Collectives.*OverSeeds/$profile"
  seeded "Healing.*OverSeeds/$profile"
done
gtests "64 MiB with 3, 4 and 8 ranks" \
  timeout 200 tests/verbs/strict_test --gtest_also_run_disabled_tests --gtest_filter='Counters.DISABLED_*'

# Each count is rounded down.
poll_cost() { "$here/instructions.sh" . "$1"; }
check "a poll costs no more with 64 idle links than with one" test "$(poll_cost 64)" -le $(($(poll_cost 1) + 1))

check "caught: send slots freed without polling" \
  caught lane.h 'posted_ + chain_.size() - completed_' 'chain_.size()' 'send queue overflowed'
check "caught: small sends never signaled" caught lane.h '>= kSignalEvery' '>= 1000' deadlock
check "caught: too few receives for the credits" \
  caught queues.h 'kDepth = kImmediates +' 'kDepth = kImmediates / 2 +' 'receiver not ready'
check "caught: ring credits overspent" caught flow.h 'position() + record - freed_' 'position() - freed_' 'message|sequence'
check "caught: credits never returned" caught link.cc 'if (flow().inflow.credit_due())' 'if (false)' deadlock
check "caught: a source reused before its completion" \
  caught link.cc 'work.lane->completed()' 'work.lane->posted()' message
all_passed
