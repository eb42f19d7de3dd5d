"""Collectives of arrays and of objects through mpi4py. Rank 0 prints "all correct" at the end."""

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
peers = range(size)


def data(owner: int, count: int) -> np.ndarray:
    return (np.arange(count) * (owner + 3) % 101).astype(np.float64)


def same(got: np.ndarray, wanted: np.ndarray) -> None:
    assert np.array_equal(got, wanted), f"rank {rank} got {got}, and wanted {wanted}"


for count in 3, 40_000:
    everyone = np.stack([data(peer, count * size) for peer in peers])
    mine, total, part = everyone[rank], everyone.sum(axis=0), slice(rank * count, (rank + 1) * count)
    world.Allreduce(mine, out := np.empty_like(mine))
    same(out, total)
    world.Allreduce(MPI.IN_PLACE, out := mine.copy(), MPI.MAX)
    same(out, everyone.max(axis=0))
    world.Reduce(mine, out := mine.copy(), root=1)
    same(out, total if rank == 1 else mine)
    world.Reduce_scatter_block(mine, out := np.empty(count))
    same(out, total[part])
    world.Bcast(out := mine.copy(), root=1)
    same(out, everyone[1])
    world.Allgather(mine, out := np.empty_like(everyone))
    same(out, everyone)
    world.Alltoall(mine, out := np.empty((size, count)))
    same(out, everyone[:, part])
    world.Gather(mine, out := np.zeros_like(everyone), root=0)
    same(out, everyone * (rank == 0))
    world.Scatter(everyone, out := np.empty_like(mine), root=0)
    same(out, mine)

# mpi4py sends objects with the v forms.
things = [{"rank": peer, "text": "x" * 999 * peer} for peer in peers]
assert world.bcast(things[rank], root=1) == things[1]
assert world.allgather(things[rank]) == things
assert world.gather(things[rank]) == (things if rank == 0 else None)
assert world.scatter(things) == things[rank]
assert world.alltoall([(rank, thing) for thing in things]) == [(peer, things[rank]) for peer in peers]

backwards = world.Split(0, -rank)
assert backwards.allgather(rank) == list(reversed(peers))
backwards.Free()
world.Barrier()
if rank == 0:
    print("all correct")
