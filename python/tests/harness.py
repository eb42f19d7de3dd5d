"""Makes each test a job of forked ranks, so that PyTorch is imported once."""

import ctypes
import os
import signal
import traceback
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
import tutti_torch  # noqa: F401

SECONDS_ALLOWED = 90
Body = Callable[[int, int], None]

folder = Path()  # of the job that is running
torch.set_num_threads(1)


def store() -> dist.Store:
    return dist.FileStore(f"{folder}/store", -1)


def join(rank: int, size: int, timeout: float = 60) -> None:
    dist.init_process_group("tutti", store=store(), rank=rank, world_size=size, timeout=timedelta(seconds=timeout))


def announce(event: str) -> None:
    """Orders ranks without the backend, and so without timing."""
    store().set(event, "")


def await_event(event: str) -> None:
    store().wait([event])


def backend(group: dist.ProcessGroup | None = None) -> Any:
    return (group or dist.group.WORLD)._get_backend(torch.device("cpu"))


def counter(name: str) -> int:
    return backend().counter(name)


def same(got: torch.Tensor, wanted: torch.Tensor) -> None:
    assert got.dtype == wanted.dtype and torch.equal(got, wanted), f"got {got}, wanted {wanted}"


def be_rank(body: Body, rank: int, size: int, timeout: float, joins: bool) -> None:
    """Never returns. A rank that calls sys.exit takes the interpreter's own way out."""
    signal.alarm(SECONDS_ALLOWED)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for background jobs
    try:
        if joins:
            join(rank, size, timeout)
        body(rank, size)
        if dist.is_initialized():
            dist.destroy_process_group()
        os._exit(0)
    except SystemExit as leaving:
        status = leaving.code
    except BaseException:
        print(f"rank {rank}: {traceback.format_exc()}", flush=True)
        os._exit(1)
    ctypes.pythonapi.Py_Exit(status)


def start(body: Body, size: int, timeout: float = 60, joins: bool = True) -> list[int]:
    return [os.fork() or be_rank(body, rank, size, timeout, joins) for rank in range(size)]


def exit_codes(pids: list[int]) -> list[int]:
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]


def job(*sizes: int, timeout: float = 60, killed: int | None = None, joins: bool = True) -> Callable[[Body], Callable]:
    """Runs a test of (rank, size), for each size. Every rank must return, but the one that is to be killed."""

    def declare(body: Body) -> Callable:
        @pytest.mark.parametrize("size", sizes)
        def test(size: int, tmp_path: Path) -> None:
            global folder
            folder = tmp_path
            codes = exit_codes(start(body, size, timeout, joins))
            assert codes == [-signal.SIGKILL if rank == killed else 0 for rank in range(size)]

        return test

    return declare
