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

# gtests NAME COMMAND...: one line for each test of a GoogleTest program, which must pass at least one.
gtests() {
  local output status=0 test
  output=$("${@:2}" 2>&1) || status=$?
  sed -n "s|^\[       OK \] |PASS: $1: |p" <<<"$output"
  while read -r test; do skip "$1" "$test"; done < <(sed -n 's/^\[  SKIPPED \] \(.* ms)\)/\1/p' <<<"$output")
  if [ "$status" != 0 ] || ! grep -q '^\[  PASSED  \] [1-9]' <<<"$output"; then
    echo "FAIL: $1"
    grep -Ev '^\[ *(RUN|OK|-+) *\]|^$' <<<"$output" | sed -n '1,60s/^/    /p'
    failures=$((failures + 1))
  fi
}

# pytests SECONDS PYTHON ARGUMENT...: one line for each test that pytest runs, and its report if any fails.
pytests() {
  local output status=0 before=$failures verdict test reason count
  output=$(timeout -s INT -k 20 "$1" "$2" -m pytest -q -rpsfE --tb=short "${@:3}" 2>&1) || status=$?
  while read -r verdict test reason; do
    case $verdict in
      PASSED) echo "PASS: ${test##*/}" ;;
      SKIPPED) for ((count = ${test//[][]/}; count > 0; count--)); do skip pytest "$reason"; done ;;
      FAILED | ERROR) echo "FAIL: ${test##*/}" && failures=$((failures + 1)) ;;
    esac
  done < <(sed '1,/= short test summary info =/d' <<<"$output")
  [ "$status" != 0 ] || return 0
  [ "$failures" != "$before" ] || { echo "FAIL: pytest ended with status $status" && failures=$((failures + 1)); }
  grep -v ^PASSED <<<"$output" | sed -n '1,300s/^/    /p'
}
