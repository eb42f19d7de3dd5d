#!/usr/bin/env bash
# Prints the instructions that Tutti runs in one warm 8-byte allreduce over verbs, without the device's own. Callgrind
# counts inside tutti_allreduce for two numbers of calls, so that the difference leaves out the first call's planning.
# With LINKS, it counts one tutti_probe of a rank that has so many idle links.
#
#   tests/verbs/instructions.sh BUILD_DIR [LINKS]
set -euo pipefail
cd "${1:?usage: instructions.sh BUILD_DIR [LINKS]}"
links=("${@:2}")
make -s tests/verbs/instructions >/dev/null
profile=$(mktemp)
trap 'rm -f "$profile"' EXIT

# In the profile, the line after "calls=" has the whole cost of those calls.
count() {
  timeout 120 valgrind -q --tool=callgrind --callgrind-out-file="$profile" --compress-strings=no \
    --toggle-collect=tutti_allreduce --toggle-collect=tutti_probe tests/verbs/instructions "$1" "${links[@]}" || return
  awk '/^cfn=/ {device = /strict::(post_send|post_receive|post_shared_receive|poll_queue)\(/}
       /^calls=/ && device {getline; inside += $2}
       /^totals:/ {print $2 - inside}' "$profile"
}
few=$(count 64)
many=$(count $((64 + 3200)))
echo $(((many - few) / 3200))
