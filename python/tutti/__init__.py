"""Collective communication on arrays: `comm = tutti.init()`, and then `comm.allreduce(array)`."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _native
from ._errors import (
    AbortedError,
    Error,
    MismatchError,
    PeerError,
    ResourceError,
    SettingError,
    StallError,
    TransportError,
)
from ._native import Communicator, Request, alloc

__all__ = [
    "AbortedError",
    "Communicator",
    "Error",
    "MismatchError",
    "PeerError",
    "Request",
    "ResourceError",
    "SettingError",
    "StallError",
    "TransportError",
    "alloc",
    "init",
    "join",
]
__version__: str = _native.version


def _spelt(settings: Mapping[str, object] | None) -> str:
    entries = [f"{name}={value}" for name, value in (settings or {}).items()]
    for entry in entries:
        if ";" in entry:
            raise ValueError(f"{entry.partition('=')[0]} has a semicolon, so it must come from the environment")
    return ";".join(entries)


@functools.cache
def _at_worker_exit(leave: Callable[[], None], _pid: int) -> None:
    """A worker that multiprocessing forks runs none of its parent's exit functions, and before 3.13 none of its own."""
    workers: Any = sys.modules.get("multiprocessing")
    if not workers or not workers.parent_process() or workers.get_start_method() == "spawn":
        return
    if sys.version_info >= (3, 13):
        atexit.register(leave)
        return
    from multiprocessing.util import Finalize

    threads: Any = sys.modules["threading"]  # they may still be making calls
    Finalize(None, lambda: (threads._shutdown(), leave()), exitpriority=-100)


def init(
    *,
    rank: int | None = None,
    size: int | None = None,
    rendezvous: str | None = None,
    allgather: Callable[[bytes], Sequence[bytes]] | None = None,
    timeout: float | None = None,
    settings: Mapping[str, object] | None = None,
) -> Communicator:
    """Joins the job. What is not given comes from the launcher and the environment.

    Rank 0 listens at `rendezvous`, "host:port". `allgather` replaces that: given this rank's bytes, it gives those of
    every rank, in order. `timeout` is the seconds that a wait may go without progress. `settings` has any TUTTI_ names.
    """
    if (rank is None) != (size is None) or (allgather and size is None):
        raise ValueError("rank and size must be given together, and allgather needs both")
    if size is not None and size < 1:
        raise ValueError(f"the size is {size}; it must be 1 or more")

    def joined(mine: bytes) -> bytes:
        parts = [bytes(part) for part in allgather(mine)] if allgather else []
        if len(parts) != size or any(len(part) != len(mine) for part in parts):
            raise ValueError(f"allgather must give {len(mine)} bytes from each of {size} ranks")
        return b"".join(parts)

    _at_worker_exit(_native.close_all, os.getpid())
    return _native.init(rendezvous, _spelt(settings), timeout, rank or 0, size or 0, joined if allgather else None)


def join(
    rendezvous: str | None = None, *, timeout: float | None = None, settings: Mapping[str, object] | None = None
) -> Communicator:
    """In place of init(): waits until a job with the same TUTTI_SECRET admits this process, with its grow()."""
    _at_worker_exit(_native.close_all, os.getpid())
    return _native.join(rendezvous, _spelt(settings), timeout)


# A rank that exits without leaving counts as dead, which would fail the calls that others have yet to finish.
atexit.register(_native.close_all)
