"""Times Tutti beside Gloo from Python: all_reduce of float32, and a training step of 25 million parameters.

    GLOO_SOCKET_IFNAME=lo torchrun --standalone --nproc-per-node 2 bench/torch_gloo.py

The contenders take turns in each round, and each is scored by its median round, on its slowest rank. A second Gloo
group is the control: its ratio shows how much of a difference is noise. The status is 1 if a target is missed.
"""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import tutti_torch
from torch import nn

KIB, MIB = 1 << 10, 1 << 20
TARGETS = {8: 20, KIB: 20, 16 * KIB: 20, 64 * KIB: 20, MIB: None, 16 * MIB: 5, 64 * MIB: 5}
# A name, its backend, and whether its tensors are in Tutti's memory. The first is what the others are compared with.
CONTENDERS = [("Gloo", "gloo", False), ("Gloo again", "gloo", False), ("Tutti", "tutti", False)]
CONTENDERS += [("Tutti, its memory", "tutti", True)]

# Does the work once, and gives the seconds that count.
Trial = Callable[[], float]


def allreduce_trial(group: dist.ProcessGroup, own_memory: bool, size: int) -> Trial:
    tensor = (tutti_torch.empty if own_memory else torch.empty)(size // 4, dtype=torch.float32)
    total = dist.get_world_size() * (dist.get_world_size() + 1) // 2

    def trial() -> float:
        tensor.fill_(dist.get_rank() + 1)  # as a training step rewrites its gradients
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(tensor, group=group)
        seconds = time.perf_counter() - start
        assert tensor[0] == total and tensor[-1] == total
        return seconds

    return trial


def training_trial(group: dist.ProcessGroup, own_memory: bool) -> Trial:
    os.environ["DDP_DISABLE_COMM_MEM"] = "0" if own_memory else "1"
    network = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(2048, 2048), nn.ReLU())))
    model = nn.parallel.DistributedDataParallel(network, process_group=group, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(32, 2048)

    def trial() -> float:
        dist.barrier()
        start = time.perf_counter()
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        return time.perf_counter() - start

    trial(), trial()  # the second step makes the buckets anew
    return trial


def race(trials: list[Trial], rounds: int, repeats: int) -> list[float]:
    for trial in trials:
        trial()
    means = [[statistics.fmean(trial() for _ in range(repeats)) for trial in trials] for _ in range(rounds)]
    slowest = torch.tensor(means)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return slowest.median(dim=0).values.tolist()


def report(title: str, seconds: list[float], target: int | None) -> bool:
    """Prints a row. The target is for Tutti with ordinary tensors."""
    met = target is None or seconds[0] / seconds[2] > target
    cells = [f"{seconds[0] * 1e6:,.0f}", *(f"{one * 1e6:,.1f} ({seconds[0] / one:.2f}×)" for one in seconds[1:])]
    verdict = "" if target is None else f"{target}×: {'met' if met else 'MISSED'}"
    if dist.get_rank() == 0:
        print("|", " | ".join([title, *cells, verdict]), "|", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description="Times Tutti beside Gloo.")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=["all_reduce", "training"])
    options = parser.parse_args()

    dist.init_process_group("tutti")
    groups = [(dist.new_group(backend=backend), own_memory) for _, backend, own_memory in CONTENDERS]
    if dist.get_rank() == 0:
        print("| Microseconds |", " | ".join(name for name, _, _ in CONTENDERS), "| Target |\n" + "|---" * 6 + "|")
    met = True
    for size, target in TARGETS.items() if options.only != "training" else ():
        title = f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB" if size >= KIB else f"{size} B"
        trials = [allreduce_trial(*group, size) for group in groups]
        met &= report(f"all_reduce, {title}", race(trials, options.rounds, 3 if size > MIB else 40), target)
    if options.only != "all_reduce":
        met &= report("training step", race([training_trial(*group) for group in groups], options.rounds, 1), 1)
    dist.destroy_process_group()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
