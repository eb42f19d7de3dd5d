"""Times Tutti beside Gloo from Python: all_reduce by size, every other call, and steps of DistributedDataParallel.

    GLOO_SOCKET_IFNAME=lo torchrun --standalone --nproc-per-node 2 bench/torch_gloo.py

The contenders take turns in each round, in a shuffled order, and each is scored by its median round, on its slowest
rank. A second Gloo group is the control: its ratio shows how much of a difference is noise. The status is 1 if a target
is missed.
"""

import argparse
import functools
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.distributed as dist
import tutti_torch
from torch import nn

KIB, MIB = 1 << 10, 1 << 20
LEAST_TRIAL = 0.03  # seconds; a shorter one mostly times the ranks' uneven start
# A name, its backend, and whether the heap is on. The first is what the others are compared with.
CONTENDERS = [("Gloo", "gloo", False), ("Gloo again", "gloo", False), ("Tutti", "tutti", False)]
CONTENDERS += [("Tutti, heap", "tutti", True)]

Work = Callable[[], object]
Trial = Callable[[], float]  # gives seconds


class Race(NamedTuple):
    title: str
    prepare: Callable[[dist.ProcessGroup], Work]
    repeats: int
    least_ratio: float = 1  # to Gloo, on ordinary tensors
    least_ratio_on_heap: float = 1
    most_microseconds: float = float("inf")


def size_text(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB" if size >= KIB else f"{size} B"


def call(name: str, size: int, group: dist.ProcessGroup) -> Work:
    """`size` is the bytes of one rank's part."""
    ranks, first = group.size(), group.rank() == 0
    part, whole, other = torch.zeros(size // 4), torch.zeros(ranks * size // 4), torch.zeros(ranks * size // 4)
    parts = [torch.zeros_like(part) for _ in range(ranks)]
    arguments = {
        "all_reduce": (part,),
        "broadcast": (part, 0),
        "reduce": (part, 0),
        "all_gather": (parts, part),
        "all_gather_into_tensor": (whole, part),
        "reduce_scatter": (part, parts),
        "reduce_scatter_tensor": (part, whole),
        "gather": (part, parts if first else None, 0),
        "scatter": (part, parts if first else None, 0),
        "all_to_all_single": (whole, other),
    }
    return functools.partial(getattr(dist, name), *arguments[name], group=group)


def training_step(width: int, batch: int, group: dist.ProcessGroup) -> Work:
    network = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(width, width), nn.ReLU())))
    model = nn.parallel.DistributedDataParallel(network, process_group=group, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(batch, width)

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    step()  # the second step makes the buckets anew
    return step


def all_reduce_races() -> Iterator[Race]:
    yield Race("all_reduce, 8 B", functools.partial(call, "all_reduce", 8), 100, 20, most_microseconds=10)
    for size, repeats, ratio in (KIB, 100, 20), (64 * KIB, 100, 20), (MIB, 20, 1), (16 * MIB, 3, 5), (64 * MIB, 2, 5):
        yield Race(f"all_reduce, {size_text(size)}", functools.partial(call, "all_reduce", size), repeats, ratio)


def other_races() -> Iterator[Race]:
    names = "broadcast reduce all_gather all_gather_into_tensor reduce_scatter reduce_scatter_tensor gather scatter"
    for name in [*names.split(), "all_to_all_single"]:
        for size, repeats in (KIB, 10), (4 * MIB, 2):
            yield Race(f"{name}, {size_text(size)}", functools.partial(call, name, size), repeats)


def training_races() -> Iterator[Race]:
    yield Race("step, 6 layers of 2048, batch 4", functools.partial(training_step, 2048, 4), 1, 1, 1.3)
    yield Race("step, 6 layers of 512, batch 1024", functools.partial(training_step, 512, 1024), 1)


RACES = {"all_reduce": all_reduce_races, "others": other_races, "training": training_races}


def medians(trials: list[Trial], rounds: int) -> list[float]:
    """Gives each trial's median over shuffled rounds, of the slowest rank's seconds."""
    seconds, order = torch.zeros(rounds, len(trials)), random.Random(0)
    for row in seconds:
        for index in order.sample(range(len(trials)), len(trials)):
            row[index] = trials[index]()
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return [statistics.median(column) for column in seconds.t().tolist()]


def run(race: Race, groups: list[dist.ProcessGroup], rounds: int) -> list[float]:
    """Gives each contender's seconds."""
    works = []
    for group, (_, _, heap) in zip(groups, CONTENDERS, strict=True):
        tutti_torch.use_heap(heap)
        works.append(race.prepare(group))
        works[-1]()
    time.sleep(1)  # the heap gives its blocks huge pages once they have lasted this long

    def trial(index: int, repeats: int) -> float:
        tutti_torch.use_heap(CONTENDERS[index][2])
        dist.barrier()
        start = time.perf_counter()
        for _ in range(repeats):
            works[index]()
        return (time.perf_counter() - start) / repeats

    first = medians([functools.partial(trial, index, race.repeats) for index in range(len(works))], 1)
    counts = [max(race.repeats, int(LEAST_TRIAL / seconds)) for seconds in first]
    return medians([functools.partial(trial, index, count) for index, count in enumerate(counts)], rounds)


def report(race: Race, seconds: list[float]) -> bool:
    gloo, _, tutti, heap = seconds
    met = gloo / tutti >= race.least_ratio and gloo / heap >= race.least_ratio_on_heap
    met &= tutti * 1e6 <= race.most_microseconds
    cells = [f"{gloo * 1e6:,.0f}", *(f"{one * 1e6:,.1f} ({gloo / one:.2f}×)" for one in seconds[1:])]
    if dist.get_rank() == 0:
        print("|", " | ".join([race.title, *cells, "met" if met else "MISSED"]), "|", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description="Times Tutti beside Gloo.")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=RACES)
    options = parser.parse_args()

    dist.init_process_group("tutti")
    groups = [dist.new_group(backend=backend) for _, backend, _ in CONTENDERS]
    if dist.get_rank() == 0:
        print("| Microseconds |", " | ".join(name for name, _, _ in CONTENDERS), "| Target |\n" + "|---" * 6 + "|")
    met = True
    for kind in [options.only] if options.only else RACES:
        for race in RACES[kind]():
            met &= report(race, run(race, groups, options.rounds))
    dist.destroy_process_group()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
