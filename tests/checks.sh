# shellcheck shell=bash
# What the test scripts share: one line for each check, with the output of those that fail. scripts/test counts the lines.

failures=0
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1

# check NAME COMMAND...
check() {
  local name=$1 output start=$SECONDS
  shift
  if output=$("$@" 2>&1); then
    echo "PASS: $name ($((SECONDS - start)) s)"
  else
    echo "FAIL: $name"
    tail -n 40 <<<"$output" | sed 's/^/    /'
    failures=$((failures + 1))
  fi
}

# skip NAME REASON. In CI nothing may be missing.
skip() {
  if [ -z "${CI:-}" ]; then
    echo "SKIP: $1: $2"
  else
    echo "FAIL: $1: $2"
    failures=$((failures + 1))
  fi
}

all_passed() { [ "$failures" = 0 ]; }

# configured BUILD_DIR VARIABLE: its value in that build's Makefile.
configured() { sed -n "s/^$2 = //p" "$1/Makefile"; }

# prints PATTERN COMMAND...: the command succeeds, and its output matches. `refuses` is the same for one that fails.
prints() {
  local output status=0
  output=$("${@:2}" 2>&1) || status=$?
  echo "$output"
  [ "$status" = 0 ] && grep -Eq -- "$1" <<<"$output"
}
refuses() {
  local output status=0
  output=$("${@:2}" 2>&1) || status=$?
  echo "$output"
  [ "$status" != 0 ] && grep -Eq -- "$1" <<<"$output"
}

# Runs a GoogleTest program, which must pass at least one test and skip none.
gtest() {
  local output status=0
  output=$("$@" --gtest_brief=1 2>&1) || status=$?
  echo "$output"
  [ "$status" = 0 ] && grep -q 'PASSED  . [1-9]' <<<"$output" && ! grep -q SKIPPED <<<"$output"
}
