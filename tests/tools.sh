#!/usr/bin/env bash
# tutti-bench and tutti-info as a user runs them, the launchers, and the trace.
#
#   tests/tools.sh BUILD_DIR
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
top=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=tests/checks.sh
. "$top/tests/checks.sh"
PATH=$(cd "${1:?usage: tools.sh BUILD_DIR}" && pwd):$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit
export TUTTI_TIMEOUT=60s
bench() { timeout 120 tutti-bench "$@"; }

every_call() {
  for call in allreduce broadcast barrier {,ex}scan reduce{,_scatter,_scatterv} {allgather,alltoall,gather,scatter}{,v} latency bandwidth; do
    prints ',pass$' bench "$call" --local 3 -m 8:256K -f 32 -i 2 --root 1 --validate --csv || return
  done
}

every_option() {
  prints 'float64_index maxloc' bench scan -n 3 -m 64k -i 2 -c -t float64_index -o maxloc &&
    prints 'complex64 prod' bench allreduce -n 3 -m 64k -i 2 -c -t complex64 -o prod &&
    prints 'bfloat16 avg, alloc buffers, rewritten' bench allreduce -n 2 -m 64k -i 2 -cw -t bfloat16 -o avg -b alloc --in-place &&
    prints 'overlap_%' bench alltoall -n 2 -m 64k -i 2 -c -b registered --overlap &&
    TUTTI_TRANSPORT=tcp TUTTI_ALGORITHM=allreduce:ring bench allreduce -n 3 -m 8:32 -i 5 --json | python3 -c '
import json, sys
rows = json.load(sys.stdin)
assert [(row["bytes"], row["algorithm"], row["transport"]) for row in rows] == [(n, "ring", "tcp") for n in (8, 16, 32)]
assert all(0 < row["min_us"] <= row["avg_us"] <= row["max_us"] and row["p50_us"] <= row["p99_us"] for row in rows)'
}

bad_options() {
  refuses 'must be MIN:MAX' bench allreduce -m 64M:8 && refuses 'one of int8' bench allreduce -t float &&
    refuses 'band has no meaning for float32' bench allreduce -n 2 -o band &&
    refuses 'the root is 5' bench broadcast -n 2 --root 5 && refuses 'did you mean allreduce' tutti-info --plan alreduce &&
    refuses 'TUTTI_CHUNK is "big"' env TUTTI_CHUNK=big tutti-info
}

information() {
  prints 'TUTTI_TIMEOUT +5s +\[environment\]' env TUTTI_TIMEOUT=5s tutti-info &&
    prints 'PROBLEM: .*did you mean TUTTI_LOG' env TUTTI_LGO=1 tutti-info &&
    prints 'PROBLEM: .*nowhere0.* lo' env TUTTI_INTERFACE=nowhere0 tutti-info &&
    printf 'chunk = 8k\ntimeout = soon\n' >site.conf &&
    prints 'TUTTI_CHUNK +8k +\[site.conf line 1\]' env TUTTI_CONFIG=site.conf tutti-info &&
    prints 'PROBLEM: site.conf line 2 is ignored' env TUTTI_CONFIG=site.conf tutti-info &&
    ! TUTTI_SECRET=hunter2 tutti-info | grep hunter2 &&
    prints 'two_shot +2 rounds +[0-9.]+ us' tutti-info --plan allreduce --ranks 6 --bytes 1M
}

report() {
  prints 'Every result is right' bench check -n 3 && grep 'link from rank 0 .* to rank 2' tutti-check.txt &&
    grep 'rank 1 .* reaches rank 2 .* by shm' tutti-check.txt && grep 'paths: 3 pairs use shm' tutti-check.txt &&
    grep 'Vector target' tutti-check.txt && cp tutti-check.txt kept && refuses 'exists' bench check -n 2 &&
    cmp tutti-check.txt kept
}

# Rank 2 is stopped for most of the time.
slow_rank() {
  local pids=() status=0
  for rank in 0 1 2; do
    TUTTI_RANK=$rank TUTTI_SIZE=3 tutti-bench check --output slow.txt >"slow.$rank" &
    pids+=($!)
  done
  for ((turn = 0; turn < 1500; turn++)); do
    kill -0 "${pids[2]}" 2>/dev/null || break
    if grep -q 'links, median' slow.0; then kill -STOP "${pids[2]}"; fi
    sleep 0.1
    kill -CONT "${pids[2]}" 2>/dev/null
  done
  for pid in "${pids[@]}"; do wait "$pid" || status=1; done
  cat slow.0 && [ "$status" = 0 ] && grep 'SLOW: rank 2 ' slow.txt
}

tuning() {
  prints 'bandwidth *\.\.\.\.\. [0-9.]+ GB/s' bench tune -n 2 -i 100 && grep '^shm.latency_us = ' tutti.tuning &&
    prints pass env TUTTI_TUNING=tutti.tuning tutti-bench allreduce -n 2 -m 8 -i 1 -c &&
    printf 'version = 1\nshm.latency_us = 1e6\n' >slow.tuning &&
    prints ',two_shot,' bench allreduce -n 4 -m 1M -i 1 --csv &&
    TUTTI_TUNING=slow.tuning prints ',one_shot,' bench allreduce -n 4 -m 1M -i 1 --csv
}

trace() {
  TUTTI_TRACE=trace.json bench allreduce -n 2 -m 1M -i 3 && python3 -c '
import json
events = json.load(open("trace.json"))["traceEvents"]
assert {event["args"]["name"] for event in events if event["name"] == "process_name"} == {"rank 0", "rank 1"}
for pid in (1, 2):
    spans = [event for event in events if event["pid"] == pid and event["ph"] == "X"]
    call = next(span for span in spans if span["name"] == "allreduce" and span["args"]["bytes"] == 1 << 20)
    inside = [span for span in spans if span["name"] == "reduce" and 0 <= span["ts"] - call["ts"] <= call["dur"]]
    assert sum(span["args"]["bytes"] for span in inside) == 1 << 19' &&
    echo precious >notes && TUTTI_TRACE=notes prints 'name a new file' bench barrier -n 2 -i 1 && grep -x precious notes
}

# Each job must succeed, and leave a file that loads.
trace_in_trouble() {
  traced() { TUTTI_TRACE=whole.json bench allreduce -n 2 -m 8 -i 200 && python3 -m json.tool whole.json >/dev/null; }
  limited() { (ulimit -f "$1" && TUTTI_TRACE=whole.json bench allreduce -n 1 -m 8 -i 2000); }
  TUTTI_TRACE=/dev/full prints 'No space left' bench barrier -n 2 -i 1 &&
    TUTTI_TRACE=absent/trace.json prints 'nothing is traced' bench barrier -n 2 -i 1 &&
    prints 'no more is traced' limited 16 && python3 -m json.tool whole.json >/dev/null &&
    traced && truncate -s -30 whole.json && traced && truncate -s 20 whole.json && traced &&
    TUTTI_TRACE=off bench barrier -n 2 -i 1 && [ ! -e off ]
}

documented() {
  local option
  for option in $("$1" --help | grep -Eo -- '--[a-z-]+'); do
    MANWIDTH=200 man --warnings -l "$top/man/$1.1" 2>&1 | grep -q -- "$option" || { echo "$option is missing" && return 1; }
  done
}

check "tutti-bench validates every call" every_call
check "tutti-bench's options" every_option
check "bad options are named" bad_options
check "tutti-info" information
check "tutti-bench check writes a report, and overwrites none" report
check "tutti-bench check points out a slow rank" slow_rank
check "tutti-bench tune writes a file that steers the choice" tuning
check "the trace" trace
check "a trace stays whole, and fails no job" trace_in_trouble
check "docs/settings.md has the table of settings" diff <(tutti-info --settings) <(sed -n '/^| Variable/,/^$/{/^|/p}' "$top/docs/settings.md")
for tool in tutti-bench tutti-info tutti-run tutti-status; do check "$tool's man page has every option" documented $tool; done
for launcher in mpirun.openmpi mpiexec.mpich; do
  if command -v $launcher >/dev/null; then
    check "ranks meet under $launcher" prints 'allreduce, 4 ranks' timeout 60 $launcher -np 4 tutti-bench allreduce -m 8 -i 2 -c
  else
    skip "ranks meet under $launcher" "it is not installed"
  fi
done
all_passed
