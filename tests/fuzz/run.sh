#!/usr/bin/env bash
# A short seeded run of each fuzz target. Their corpora, and any input that fails, stay in BUILD_DIR/tests/fuzz.
#
#   configure CC=clang CXX=clang++ --enable-unity --without-mpi --with-sanitizer=address,undefined \
#     CXXFLAGS='-O1 -g1 -fsanitize=fuzzer-no-link'
#   [FUZZ_SECONDS=3] [FUZZ_SEED=1] tests/fuzz/run.sh BUILD_DIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tests/checks.sh
. "$here/../checks.sh"
cd "${1:?usage: run.sh BUILD_DIR}"
make -s tests/fuzz/{codec,control,framing,link,settings,tuning} >/dev/null
seconds=${FUZZ_SECONDS:-3}

# fuzz TARGET FIRST_INPUT...: the inputs may hold backslash escapes.
fuzz() {
  local corpus=tests/fuzz/$1.corpus index
  mkdir -p "$corpus"
  for ((index = 2; index <= $#; index++)); do printf %b "${!index}" >"$corpus/first$index"; done
  prints 'Done [1-9][0-9]{2,} runs' timeout $((seconds + 60)) "tests/fuzz/$1" -seed="${FUZZ_SEED:-1}" \
    -max_total_time="$seconds" -timeout=20 -max_len=512 -len_control=0 -artifact_prefix="tests/fuzz/$1." "$corpus"
}

zeros='\0\0\0\0\0\0\0\0'
check "fuzz: handshake, frames and control messages" fuzz control \
  "Tut2$zeros$zeros$zeros$zeros$zeros$zeros$zeros$zeros$zeros$zeros$zeros$zeros$zeros$zeros" '\x01\x02\0\0\0\x01\x03\0\0\0how' \
  "\x11\0\0\0\x0a$zeros\x01\0\0\0\x03\0\0\0"
check "fuzz: an encrypted link" fuzz framing "$zeros$zeros$zeros$zeros"
check "fuzz: compressed blocks" fuzz codec 'abcdefgh\0\x01\x08\x10\0'
check "fuzz: messages on a link" fuzz link "$zeros$zeros$zeros$zeros"
check "fuzz: settings" fuzz settings ' 64MiB ' 1.5min TUTTI_TIMOUT=1 \
  'TUTTI_RANK=1;TUTTI_SIZE=4;TUTTI_CHUNK=64k;TUTTI_TIMEOUT=30s;TUTTI_KEEPALIVE=2h;TUTTI_TRANSPORT=tcp' \
  'TUTTI_ALGORITHM=allreduce:ring,broadcast:knomial;TUTTI_RADIX=4;TUTTI_REPRODUCIBLE=on;TUTTI_VERBS_MTU=1024'
check "fuzz: the tuning file" fuzz tuning \
  'version = 1\nshm.latency_us = 0.25 # note\r\ntcp.bandwidth_gb_per_s = 1e1\nverbs.overhead_us=3\n'
all_passed
