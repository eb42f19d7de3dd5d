"""Collectives of arrays and of objects through mpi4py. Rank 0 prints "all correct" at the end."""

from array import array
from collections.abc import Callable, Iterable

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
peers = range(size)


def collectives(repeats: int) -> None:
    """Without NumPy, which takes an emulated guest longer to import than all of this."""

    def fold(parts: Iterable[int], owners: Iterable[int], op: Callable[[Iterable[int]], int] = sum) -> array:
        result = array("d")
        for part in parts:
            period = [op((index + part) * (owner + 3) % 101 for owner in owners) for index in range(101)]
            result += array("d", period) * repeats
        return result

    mine, own_part = fold(peers, [rank]), fold([rank], [rank])
    world.Allreduce(mine, out := mine[:])
    assert out == fold(peers, peers)
    world.Allreduce(MPI.IN_PLACE, out := mine[:], MPI.MAX)
    assert out == fold(peers, peers, max)
    world.Reduce(mine, out := mine[:], root=1)
    assert out == (fold(peers, peers) if rank == 1 else mine)
    world.Reduce_scatter_block(mine, out := own_part[:])
    assert out == fold([rank], peers)
    world.Bcast(out := mine[:], root=1)
    assert out == fold(peers, [1])
    world.Alltoall(mine, out := mine[:])
    assert out == sum((fold([rank], [peer]) for peer in peers), array("d"))
    world.Scatter(mine, out := own_part[:], root=0)
    assert out == fold([rank], [0])
    diagonal = sum((fold([peer], [peer]) for peer in peers), array("d"))
    world.Allgather(own_part, out := mine[:])
    assert out == diagonal
    world.Gather(own_part, out := mine[:], root=0)
    assert out == (diagonal if rank == 0 else mine)


collectives(1)
collectives(400)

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
