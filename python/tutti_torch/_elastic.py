"""Replaces the default process group after ranks are lost or gained, with no restart and no need of a store."""

from __future__ import annotations

import inspect
import sys
from datetime import timedelta

import torch.distributed as dist
from torch.distributed import distributed_c10d

from . import _C
from ._lookup import backend_of

_A_MOMENT = timedelta(milliseconds=50)
_MOST_TRIES = 3  # to start afresh with the same ranks, as an outage may fail one


def _world() -> tuple[_C.Comm, timedelta]:
    backend = backend_of(dist.group.WORLD) if dist.is_initialized() else None
    if not backend or not (comm := backend.comm()):
        raise ValueError('tutti: the default process group must be one of init_process_group("tutti")')
    return comm, backend.options._timeout


def _become_world(comm: _C.Comm, timeout: timedelta, store: dist.Store | None) -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
    # Every init_process_group wraps this hook in one that prints the rank, which is now out of date.
    if getattr(sys.excepthook, "__name__", "") == "_distributed_excepthook":
        sys.excepthook = inspect.getclosurevars(sys.excepthook).nonlocals["old_hook"]
    store = store or dist.HashStore()
    dist.init_process_group(
        "tutti", store=store, rank=comm.rank(), world_size=comm.size(), timeout=timeout, pg_options=comm
    )


def recover(store: dist.Store | None = None, rejoin: str | None = None) -> None:
    """Makes the ranks that are left the default group, in their old order, and destroys every other group.

    All of them call it after a failure. Only a majority goes on. A rank that is cut off from it raises an error; or, if
    `rejoin` names the job's hosts as for join(), waits there until it is admitted again. `store`, an unused one, is
    only for later groups of other backends.
    """
    comm, timeout = _world()
    for group in list(distributed_c10d._world.pg_map):
        group.abort()
    tries = 0
    while True:
        try:
            before, comm = comm.size(), comm.survivors()
        except dist.DistBackendError:
            if rejoin is None:
                raise
            break
        tries = tries + 1 if comm.size() == before else 1
        try:
            return _become_world(comm.renew(), timeout, store)
        except dist.DistBackendError:
            if tries == _MOST_TRIES:
                raise
    del comm
    dist.destroy_process_group()
    join(rejoin, timeout, store)


def admit(rendezvous: str, most: int = 1, wait: timedelta = _A_MOMENT, store: dist.Store | None = None) -> int:
    """Adds up to `most` processes that call join() to the default group, as its last ranks. Gives their number.

    Every rank calls it. The job's hosts listen at the port of `rendezvous`, "host:port", until `most` have come or
    `wait` has passed. If any has come, every other group is destroyed.
    """
    if most < 1 or wait < timedelta(0):
        raise ValueError(f"tutti: most is {most} and wait is {wait}; they must be at least 1 and 0")
    comm, timeout = _world()
    dist.barrier()
    grown = comm.grow(rendezvous, most, wait)
    if not grown:
        return 0
    _become_world(grown, timeout, store)
    return grown.size() - comm.size()


def join(rendezvous: str, timeout: timedelta = dist.default_pg_timeout, store: dist.Store | None = None) -> None:
    """In place of init_process_group: waits until a job with the same TUTTI_SECRET or key file admits this process.

    `rendezvous` is "host:port" of any of the job's hosts, or several with commas.
    """
    if dist.is_initialized():
        raise ValueError("tutti: this process already has a default process group; destroy it before joining a job")
    _become_world(_C.join(rendezvous, timeout), timeout, store)
