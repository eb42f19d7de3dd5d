#!/usr/bin/env bash
# The checks of guest.sh, run inside a guest from the build folder. With two guests, both run every check in step.
# shellcheck disable=SC2317  # functions are called through check
set -uo pipefail
: "${RDMA_VM_INDEX:?this changes the network, so it runs only inside scripts/rdma-vm}"
# shellcheck source=tests/checks.sh
. "$(dirname "$0")/../checks.sh"

export TUTTI_TRANSPORT=verbs TUTTI_TIMEOUT=60s
rank=tests/verbs/rank guests=1 port=7000
counter() { cat "/sys/class/infiniband/$1/ports/1/hw_counters/$2"; }

# job RANKS_ON_EACH_GUEST COMMAND...: leaves the output of this guest's first rank in $log.0
log=$(mktemp)
job() {
  local each=$1 index status=0 pids=()
  shift
  for ((index = 0; index < each; index++)); do
    TUTTI_RANK=$((RDMA_VM_INDEX + guests * index)) TUTTI_SIZE=$((guests * each)) TUTTI_RENDEZVOUS=$RDMA_VM_ADDR0:$port \
      TUTTI_SECRET=guests timeout 200 "$@" >"$log.$index" 2>&1 &
    pids+=($!)
  done
  for index in "${!pids[@]}"; do
    wait "${pids[index]}" || status=1
    cat "$log.$index"
  done
  return "$status"
}
said() { grep -Eq "$1" "$log.0"; }
gained() { awk -v name="$1" '$1 == name {print $2}' "$log.0"; }

# sends DEVICE PACKETS COMMAND...
sends() {
  local before
  before=$(counter "$1" sent_pkts)
  "${@:3}" && echo "$1 sent $(($(counter "$1" sent_pkts) - before)) packets" &&
    (($(counter "$1" sent_pkts) - before >= $2))
}

unprivileged() { job 2 prlimit --memlock="$1" setpriv --reuid=65534 --regid=65534 --clear-groups "${@:2}"; }

example() { timeout 60 examples/raw_verbs "$@" | grep 'hello with immediate 42'; }

efficient() {
  job 2 $rank allreduce 64 &&
    (($(gained bytes_copied) == 0 && $(gained verbs_bytes_posted) >= 64 << 20)) &&
    (($(gained verbs_bytes_posted) <= (64 << 20) * 101 / 100)) &&
    (($(gained verbs_requests) >= 4 * $(gained verbs_doorbells))) &&
    (($(gained verbs_requests) >= 4 * $(gained verbs_send_completions)))
}

beyond_the_limit() { unprivileged $((8 << 20)) $rank allreduce 256 && said 'cannot pin 256 MiB.*limit is 8 MiB'; }
below_the_least() { ! unprivileged $((64 << 10)) $rank random 1 && said 'limit is 64 KiB.*ulimit -l'; }

heap=(env LD_PRELOAD="$PWD/.libs/libtutti-heap.so" tests/heap/on_verbs)

two_devices() {
  ip link add eth1 type dummy && ip addr add 198.51.100.1/24 dev eth1 && ip link set eth1 mtu 4200 up &&
    rdma link add rxe1 type rxe netdev eth1 && sends rxe1 500 sends rxe0 500 job 2 $rank allreduce 8
}

under_mpirun() {
  prints '^1048576,.*,verbs,pass' timeout 200 mpirun -np 4 -x TUTTI_TRANSPORT --mca btl self,vader ./tutti-bench allreduce \
    -m 16:1M -f 16 -i 2 --validate --csv
}

never_not_ready() { [ "$(cat /sys/class/infiniband/*/ports/1/hw_counters/{rcvd,send}_rnr_err | sort -u)" = 0 ]; }

one_guest() {
  gtests "the verbs layer" timeout 100 tests/verbs/layer_test --gtest_filter='OnADevice.*'
  check "the example over a socket" example
  gtests "2 to 5 ranks" timeout 400 tests/verbs/layer_test --gtest_filter='EveryAlgorithm.*'
  check "tutti-bench under mpirun, 4 ranks" sends rxe0 $((3 * 6 * (1 << 20) / 4096)) under_mpirun
  check "tutti-info names the device and the choice" prints 'rxe0:1, GID 1 .RoCE v2, 192.0.2.1' ./tutti-info
  check "counters of a 64 MiB allreduce" sends rxe0 $((2 * (64 << 20) / 4096)) efficient
  check "256 MiB, unprivileged, under a limit of 8 MiB" beyond_the_limit
  check "a limit of 64 KiB is refused with its remedy" below_the_least
  check "a rank survives its children" job 2 $rank fork
  check "ordinary buffers: no copy, and no stale pin" job 3 $rank pages 40
  check "the heap: no copy, and no stale pin" job 2 "${heap[@]}" pinned
  check "the heap under a limit of 8 MiB" unprivileged $((8 << 20)) "${heap[@]}" limited
  check "a waiting rank sleeps" job 2 $rank sleep
  check "striping over two devices" two_devices
  check "no receiver-not-ready" never_not_ready
}

managed_example() {
  if [ "$RDMA_VM_INDEX" = 0 ]; then
    example listen "$RDMA_VM_ADDR0" 6999
  else
    timeout 60 examples/raw_verbs dial "$RDMA_VM_ADDR0" 6999
  fi
}

# connects_by PATTERN SETTING...
connects_by() { sends rxe0 200 job 1 env TUTTI_LOG=info "${@:2}" $rank random 20 && said "$1"; }

four_flows() {
  connects_by 'verbs link to' TUTTI_VERBS_QUEUE_PAIRS=4 && [ "$(grep -c 'verbs link to' "$log.0")" = 4 ]
}

mixed_job() { job "$1" env TUTTI_TRANSPORT=auto $rank random 30 && said 'transport verbs' && said 'transport shm'; }

with_loss() {
  tc qdisc add dev eth0 root netem loss 1% && job 1 $rank random 40 && tc -s qdisc show dev eth0 | grep 'dropped [1-9]'
  local status=$?
  tc qdisc del dev eth0 root
  return $status
}

no_common_gid() {
  ! job 1 env TUTTI_VERBS_GID="$RDMA_VM_INDEX" $rank random 1 && said 'fe80::.*192\.0\.2\.|192\.0\.2\..*fe80::'
}

two_guests() {
  guests=2
  together() {
    port=$((port + 1))
    check "guest $RDMA_VM_INDEX: $1" "${@:2}"
  }
  together "addresses exchanged" connects_by 'RoCE v2, 192.0.2.1'
  together "tutti-bench, two ranks on each" sends rxe0 $((3 * (1 << 20) / 4096)) \
    job 2 ./tutti-bench allreduce -m 16:1M -f 16 -i 2 --validate
  together "through rdma_cm" connects_by 'through rdma_cm' TUTTI_VERBS_CONNECT=cm
  together "link-local IPv6" connects_by 'RoCE v2, fe80::' TUTTI_VERBS_GID=0
  together "four queue pairs with flow labels" four_flows
  together "the example through rdma_cm" managed_example
  together "three ranks on each guest, by shared memory and verbs" mixed_job 3
  together "GIDs that cannot talk are both named" no_common_gid
  together "1% packet loss" with_loss
  together "no receiver-not-ready" never_not_ready
}

checked_on_a_fallback() {
  job 1 ./tutti-bench check --output "$log.txt" && { [ "$RDMA_VM_INDEX" = 1 ] ||
    { said '^FALLBACK: rank 0 .* reaches rank 1 .* by tcp.*rxe1:1' && said '^paths: 1 pairs use tcp'; }; }
}

# Soft-RoCE waits up to 50 s to destroy a queue pair while a driver holds one of its packets, and with napi_tx virtio_net
# holds the last ones for as long as the interface is down. The option counts only when a device is bound.
let_go_of_sent_packets() {
  local device driver=/sys/bus/virtio/drivers/virtio_net
  device=$(basename "$(readlink "/sys/class/net/$1/device")")
  echo 0 >/sys/module/virtio_net/parameters/napi_tx && echo "$device" >$driver/unbind && echo "$device" >$driver/bind
}

# Two rails beside the network of the control plane. Every setting of the links is the default.
outages() {
  local rail both='^verbs, [^;]*;[^;]*MTU [0-9]+$' drop='root netem loss 100%'
  guests=2
  unset TUTTI_TRANSPORT
  rdma link delete rxe0
  for rail in 1 2; do
    let_go_of_sent_packets eth$rail
    ip addr add "10.$rail.0.$((RDMA_VM_INDEX + 1))/24" dev eth$rail && ip link set eth$rail mtu 4200 up &&
      rdma link add rxe$rail type rxe netdev eth$rail
  done
  check "guest $RDMA_VM_INDEX: a rail goes down and comes back, and then RoCE is dropped for good" \
    job 1 env TUTTI_REPRODUCIBLE=1 $rank outages true "$both" \
    'ip link set eth1 down' '^verbs, rxe2:1.*fallback' 'ip link set eth1 up' "$both" \
    "tc qdisc add dev eth1 $drop && tc qdisc add dev eth2 $drop" '^tcp' 'sleep 10' '^tcp'
  grep -Eo '^[0-9.]+ s after .* s: [a-z]+' "$log.0"
  port=$((port + 1))
  check "guest $RDMA_VM_INDEX: a job that starts with RoCE dropped uses TCP, and tutti-bench check says why" \
    checked_on_a_fallback
}

case $1 in
  one) one_guest ;;
  two) two_guests ;;
  outages) outages ;;
esac
all_passed
