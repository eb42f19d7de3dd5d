"""Times every call on Soft-RoCE, between guests whose ports are so slow that the wire is the limit.

    python3 bench/verbs_hosts.py BUILD_DIR [--hosts 4x1 4x2]

It needs root. The times compare plans with the least that the wire allows, and say nothing of a card. The status is 1
if a call misses the target.
"""

import argparse
import csv
import subprocess
import sys
from pathlib import Path

from comparison import across, across_report, cluster, contenders

SIZE, MEGABITS, ITERATIONS = 1 << 20, 4, 3
WHOLE_VECTOR = ("allreduce", "reduce", "broadcast")  # for the others, tutti-bench takes the size of one rank's part


def script(hosts: cluster.Cluster, calls: list[str]) -> str:
    """Runs on every guest, and prints each call's name and then its row."""
    ranks = len(hosts.hosts)
    lines = [
        f"export TUTTI_SIZE={ranks} TUTTI_SECRET=guests TUTTI_TIMEOUT=120s TUTTI_KEEPALIVE=60s TUTTI_VERBS_TIMEOUT=60s"
    ]
    for port, call in enumerate(calls, 7000):
        size = SIZE if call in WHOLE_VECTOR else SIZE // ranks
        for rank, host in enumerate(hosts.hosts):
            bench = f"./tutti-bench {call} -m {size} -i {ITERATIONS} --csv | sed 's/^/{call},/'"
            lines.append(
                f'[ "$RDMA_VM_INDEX" != {host} ] || TUTTI_RANK={rank} TUTTI_RENDEZVOUS=$RDMA_VM_ADDR0:{port} {bench} &'
            )
        lines.append("wait")
    return "\n".join(lines)


def measure(build: Path, hosts: cluster.Cluster, calls: list[str]) -> bool:
    guests = ["--guests", str(len(set(hosts.hosts))), "--rate", f"{hosts.rate}mbit", "--memory", "1024"]
    command = [f"{contenders.TOP}/scripts/rdma-vm", *guests, "--timeout", "900", "--", "bash", "-c"]
    output = subprocess.check_output([*command, script(hosts, calls)], cwd=build, text=True).splitlines()
    met = True
    for call in calls:
        rows = list(csv.DictReader(line for line in output if line.startswith(f"{call},")))
        if not rows or "verbs" not in rows[0]["transport"]:
            sys.exit("\n".join([f"{call} did not run on verbs:", *output]))
        microseconds = float(rows[0]["p50_us"])
        of_wire = microseconds / hosts.least_microseconds(call, SIZE)
        met &= of_wire <= across_report.MOST_OF_WIRE
        print(f"| {hosts.layout} | {call} | {rows[0]['algorithm']} | {microseconds / 1e6:.2f} | {of_wire:.2f} |")
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--hosts", nargs="+", type=cluster.layout, default=["4x1", "4x2"], help=cluster.layout.__doc__)
    parser.add_argument("--calls", nargs="+", choices=across.CALLS, default=across.CALLS)
    options = parser.parse_args()
    print(f"| Layout | Call of 1 MiB | Algorithm | Seconds at {MEGABITS} Mbit/s | Of the wire's time |")
    print("|---" * 5 + "|")
    met = [measure(options.build, cluster.Cluster(layout, str(MEGABITS)), options.calls) for layout in options.hosts]
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
