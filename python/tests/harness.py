"""Runs each check as a job of forked ranks, so that PyTorch is imported once, and prints a line for it."""

import contextlib
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist
import tutti_torch  # noqa: F401

SECONDS_ALLOWED = 90
Body = Callable[[int, int], None]


@dataclass
class Check:
    body: Body
    ranks: int
    timeout: float
    killed: int | None
    joins: bool


checks: list[Check] = []
folder = ""  # of the job that is running


def job(*sizes: int, timeout: float = 60, killed: int | None = None, joins: bool = True) -> Callable[[Body], Body]:
    """Declares a check of (rank, size), for each size. Every rank must return, but the one that is to be killed."""

    def declare(body: Body) -> Body:
        checks.extend(Check(body, size, timeout, killed, joins) for size in sizes)
        return body

    return declare


def store() -> dist.Store:
    return dist.FileStore(f"{folder}/store", -1)


def join(rank: int, size: int, timeout: float = 60) -> None:
    dist.init_process_group("tutti", store=store(), rank=rank, world_size=size, timeout=timedelta(seconds=timeout))


def announce(event: str) -> None:
    """Orders ranks without the backend, and so without timing."""
    store().set(event, "")


def await_event(event: str) -> None:
    store().wait([event])


def counter(name: str) -> int:
    return dist.group.WORLD._get_backend(torch.device("cpu")).counter(name)


@contextlib.contextmanager
def raises(kind: type[BaseException], pattern: str = "") -> Iterator[None]:
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), f"{error!r} does not match {pattern!r}"
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def same(got: torch.Tensor, wanted: torch.Tensor) -> None:
    assert got.dtype == wanted.dtype and torch.equal(got, wanted), f"got {got}, wanted {wanted}"


def be_rank(check: Check, rank: int, log: int) -> None:
    """Never returns. SystemExit passes through, for a rank that wants the interpreter's own way out."""
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.alarm(SECONDS_ALLOWED)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for background jobs
    try:
        if check.joins:
            join(rank, check.ranks, check.timeout)
        check.body(rank, check.ranks)
        if dist.is_initialized():
            dist.destroy_process_group()
    except (Exception, KeyboardInterrupt):  # noqa: BLE001
        print(f"rank {rank}: {traceback.format_exc()}", flush=True)
        os._exit(1)
    os._exit(0)


def passes(check: Check) -> bool:
    global folder
    folder = tempfile.mkdtemp(dir=sys.argv[1])
    name = f"PyTorch, {check.ranks} rank{'s' * (check.ranks > 1)}: {check.body.__name__.replace('_', ' ')}"
    start, pids = time.monotonic(), []
    with open(f"{folder}/log", "a+") as log:
        for rank in range(check.ranks):
            pids.append(os.fork())
            if pids[-1] == 0:
                be_rank(check, rank, log.fileno())
        codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
        if codes == [-signal.SIGKILL if rank == check.killed else 0 for rank in range(check.ranks)]:
            print(f"PASS: {name} ({time.monotonic() - start:.0f} s)", flush=True)
            return True
        log.seek(0)
        print(
            f"FAIL: {name}", f"the ranks ended with {codes}", *log.read().splitlines()[-60:], sep="\n    ", flush=True
        )
        return False


def main() -> int:
    """Arguments: a scratch folder, and perhaps a pattern that picks checks."""
    torch.set_num_threads(1)
    results = [passes(check) for check in checks if re.search("".join(sys.argv[2:]), check.body.__name__)]
    return 0 if results and all(results) else 1
