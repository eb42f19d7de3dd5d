"""Times the tutti package's allreduce beside mpi4py's, in the same processes, on NumPy arrays.

    mpirun -np 2 python bench/python_mpi4py.py

Batches of the two take turns, and swap who goes first. A size's ratio is the median of its pairs, on the slowest rank.
The status is 1 if a small allreduce is not twice as fast as mpi4py's.
"""

import statistics
import sys
import time

import numpy as np
import tutti
from mpi4py import MPI

SIZES = [8, 64, 512, 4 << 10, 64 << 10, 1 << 20, 16 << 20]
SMALL, LEAST_RATIO, PAIRS = 64, 2, 101

world = MPI.COMM_WORLD
comm = tutti.init(rank=world.rank, size=world.size, allgather=world.allgather)


def on_tutti(data: np.ndarray, calls: int) -> None:
    allreduce = comm.allreduce
    for _ in range(calls):
        allreduce(data)


def on_mpi(data: np.ndarray, calls: int) -> None:
    allreduce, in_place = world.Allreduce, MPI.IN_PLACE
    for _ in range(calls):
        allreduce(in_place, data)


def race(size: int) -> np.ndarray:
    """Seconds a call, for each pair: Tutti's and then MPI's."""
    data, calls = np.empty(size // 8), min(500, max(1, (1 << 20) // size))
    seconds = np.empty((PAIRS, 2))
    for pair in range(PAIRS):
        for side in (0, 1) if pair % 2 else (1, 0):
            run = (on_tutti, on_mpi)[side]
            data[:] = comm.rank
            run(data, 1)
            assert data[-1] == sum(range(comm.size))
            data[:] = 0
            world.Barrier()
            start = time.perf_counter()
            run(data, calls)
            seconds[pair, side] = (time.perf_counter() - start) / calls
    comm.allreduce(seconds, op="max")
    return seconds


def main() -> bool:
    missed = False
    if comm.rank == 0:
        print(MPI.Get_library_version().splitlines()[0].split(",")[0], f"with {comm.size} ranks, in microseconds")
        print(f"{'bytes':>10} {'mpi4py':>10} {'tutti':>10} {'ratio':>6}")
    for size in SIZES:
        ours, theirs = race(size).T
        ratio = statistics.median(theirs / ours)
        missed |= (short := size <= SMALL and float(ratio) < LEAST_RATIO)
        if comm.rank == 0:
            times = f"{np.median(theirs) * 1e6:10.2f} {np.median(ours) * 1e6:10.2f}"
            print(f"{size:10} {times} {ratio:6.2f}{'  MISSED' * short}")
    return missed


if __name__ == "__main__":
    sys.exit(int(main()))
