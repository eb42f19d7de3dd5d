"""Times training steps on Tutti and on Gloo across the hosts of scripts/cluster, and counts the bytes on the wire.

    python bench/torch_hosts.py --hosts 3x2 --rate 400

It needs root, and a Python with tutti_torch. Both backends train the same small transformer on the same data, and take
turns in the same processes. The ratio is the median of the paired ones. The status is 1 if a target is missed.
Gradients shrink on the wire, so the bytes can be below the least. TUTTI_COMPRESS=0 shows the plans alone.
"""

import argparse
import math
import os
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
import tutti_torch  # noqa: F401
from comparison import cluster
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

WIDTH, WORDS, CLASSES = 192, 4096, 256
COLUMNS = ["Step", "Gloo, ms", "Tutti, ms", "Ratio", "Gloo's bytes over the least", "Tutti's", "Target"]
WARMING, TIMEOUT = 2, 1200
LEAST_RATIO, MOST_BYTES = {"fsdp2": 1.8, "ddp": 1.6}, 1.05
LEAST_RATIO_ALONE = {"fsdp2": 1.0, "ddp": 1.4}  # with one rank a host


class Step(NamedTuple):
    seconds: float
    bytes: float  # through the busiest port, one way
    loss: float


def port_bytes() -> torch.Tensor:
    folder = Path("/sys/class/net/eth0/statistics")
    return torch.tensor([int((folder / name).read_text()) for name in ("tx_bytes", "rx_bytes")], dtype=torch.float64)


def bytes_of(*modules: nn.Module) -> int:
    return sum(parameter.nbytes for module in modules for parameter in module.parameters())


class Training:
    def __init__(self, style: str, backend: str, hosts: cluster.Cluster) -> None:
        self.group = dist.new_group(backend=backend)
        torch.manual_seed(0)
        layers = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True) for _ in range(4)]
        self.model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *layers, nn.Linear(WIDTH, CLASSES))
        whole = bytes_of(self.model)
        if style == "ddp":
            self.least_bytes = hosts.least_bytes("allreduce", whole)
            self.model = nn.parallel.DistributedDataParallel(self.model, process_group=self.group)
        else:
            # The layers are gathered again for the backward pass, and the root's own parameters are kept.
            self.least_bytes = hosts.least_bytes("allgather", whole + bytes_of(*layers))
            self.least_bytes += hosts.least_bytes("reduce_scatter", whole)
            mesh = DeviceMesh.from_group(self.group, "cpu")
            for part in (*layers, self.model):
                fully_shard(part, mesh=mesh, reshard_after_forward=part is not self.model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-3)

    def step(self, tokens: torch.Tensor) -> Step:
        dist.barrier(self.group)
        before, start = port_bytes(), time.perf_counter()
        loss = nn.functional.cross_entropy(self.model(tokens).flatten(0, 1), tokens.flatten() % CLASSES)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        dist.barrier(self.group)
        most = torch.tensor([time.perf_counter() - start, (port_bytes() - before).max()], dtype=torch.float64)
        dist.all_reduce(most, dist.ReduceOp.MAX)
        seconds, carried = most.tolist()
        return Step(seconds, carried, loss.item())


def race(style: str, hosts: cluster.Cluster, steps: int) -> tuple[list[str], bool]:
    """Gives a row of the table, and whether it meets the targets."""
    sides = [Training(style, backend, hosts) for backend in ("gloo", "tutti")]
    torch.manual_seed(1 + dist.get_rank())
    gloo: list[Step] = []
    tutti: list[Step] = []
    for number in range(WARMING + steps):
        tokens = torch.randint(WORDS, (2, 16))
        for side in number % 2, 1 - number % 2:
            (gloo, tutti)[side].append(sides[side].step(tokens))
        if not math.isclose(gloo[-1].loss, tutti[-1].loss, rel_tol=1e-3):
            raise RuntimeError(f"step {number} has a loss of {tutti[-1].loss}, and of {gloo[-1].loss} on Gloo")
    gloo, tutti = gloo[WARMING:], tutti[WARMING:]
    ratio = statistics.median(theirs.seconds / ours.seconds for theirs, ours in zip(gloo, tutti, strict=True))
    excess = [statistics.median(step.bytes for step in own) / sides[0].least_bytes for own in (gloo, tutti)]
    alone = len(set(hosts.hosts)) == len(hosts.hosts)
    met = ratio >= (LEAST_RATIO_ALONE if alone else LEAST_RATIO)[style] and excess[1] <= MOST_BYTES
    row = [style, *(f"{statistics.median(step.seconds for step in own) * 1e3:.0f}" for own in (gloo, tutti))]
    row += [f"{ratio:.2f}", *(f"{one:.3f}" for one in excess), "met" if met else "MISSED"]
    return row, met


def launch(hosts: cluster.Cluster) -> int:
    """Starts this program again, once for each rank."""
    program = shlex.join(["timeout", "-k", "5", str(TIMEOUT), sys.executable, *sys.argv])
    script = [
        f'on-host h{host} {shlex.quote(f"RANK={rank} exec {program}")} & ranks="$ranks $!"'
        for rank, host in enumerate(hosts.hosts)
    ]
    script.append("status=0; for rank in $ranks; do wait $rank || status=1; done; exit $status")
    settings = f"ranks= WORLD_SIZE={len(hosts.hosts)} MASTER_ADDR=h{hosts.hosts[0]} MASTER_PORT=29500"
    settings += " GLOO_SOCKET_IFNAME=eth0 TORCH_CPP_LOG_LEVEL=ERROR OMP_NUM_THREADS=1"
    return subprocess.run(hosts.around(["env", *settings.split(), "sh", "-c", "\n".join(script)])).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description="Times training steps on Tutti and on Gloo, across hosts.")
    parser.add_argument(
        "--hosts", type=cluster.layout, default="3x2", help="a layout, as for bench/compare; default 3x2"
    )
    parser.add_argument("--rate", type=cluster.rate, default="400", help="Mbit/s, or unshaped; default 400")
    parser.add_argument("--styles", nargs="+", choices=LEAST_RATIO, default=list(LEAST_RATIO))
    parser.add_argument("--steps", type=int, default=7, help="default 7")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be 1 or more")
    hosts = cluster.Cluster(options.hosts, options.rate)
    if "RANK" not in os.environ:
        return launch(hosts)

    dist.init_process_group("tutti")
    results = [race(style, hosts, options.steps) for style in options.styles]
    if dist.get_rank() == 0:
        print(f"\n{hosts.layout}, with {hosts.ports}\n\n| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
        print("\n".join(f"| {' | '.join(row)} |" for row, _ in results))
    dist.destroy_process_group()
    return 0 if all(met for _, met in results) else 1


if __name__ == "__main__":
    sys.exit(main())
