# shellcheck shell=bash
# What strict.sh and guest.sh share: one line for each check, with the output of those that fail.

failures=0

# check NAME COMMAND...
check() {
  local name=$1 output
  shift
  if output=$("$@" 2>&1); then
    echo "PASS: $name"
  else
    echo "FAIL: $name"
    tail -n 40 <<<"$output" | sed 's/^/    /'
    failures=$((failures + 1))
  fi
}

all_passed() { [ "$failures" = 0 ]; }

# Runs a GoogleTest program, which must pass at least one test and skip none.
gtest() {
  local output status=0
  output=$("$@" --gtest_brief=1 2>&1) || status=$?
  echo "$output"
  [ "$status" = 0 ] && grep -q 'PASSED  . [1-9]' <<<"$output" && ! grep -q SKIPPED <<<"$output"
}
