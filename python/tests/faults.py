"""Refused calls, late and dead ranks, and Ctrl-C."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import tutti_torch
from harness import announce, await_event, job, join, same

Op = dist.ReduceOp


@job(2)
def test_refused_calls_leave_the_group_usable(rank: int, size: int) -> None:
    four, backend = torch.ones(4), dist.group.WORLD._get_backend(torch.device("cpu"))
    (freed := torch.ones(4)).untyped_storage().resize_(0)
    refusals: list[tuple[str, Callable[[], object]]] = [
        ("is on meta.*only CPU and CUDA tensors", lambda: backend.allreduce([four.to("meta")])),
        ("is on meta.*only CPU and CUDA tensors", lambda: dist.all_gather([four, four.to("meta")], four)),
        ("only dense tensors", lambda: backend.broadcast([four.to_sparse()])),
        ("can only be summed", lambda: dist.all_reduce(four.to_sparse(), Op.MAX)),
        ("avg has no meaning for bool", lambda: dist.all_reduce(four.bool(), Op.AVG)),
        ("band has no meaning for float32", lambda: dist.all_reduce(four, Op.BAND, async_op=True)),
        ("cannot reduce", lambda: dist.all_reduce(four.to(torch.float8_e5m2))),
        ("complex", lambda: dist.reduce(four.cfloat(), 0, Op.MAX)),
        ("share their memory", lambda: dist.all_reduce(torch.ones(1).expand(4))),
        ("share their memory", lambda: dist.all_reduce(torch.ones(5).unfold(0, 3, 1))),
        ("ZeroTensor", lambda: dist.all_reduce(torch._efficientzerotensor(4))),
        ("storage has been resized", lambda: dist.all_reduce(freed)),
        ("has 7 elements, but needs 8", lambda: dist.all_gather_into_tensor(torch.ones(7), four)),
        ("has 4 elements, but needs 8", lambda: dist.reduce_scatter_tensor(four, torch.ones(4))),
        ("types double and float", lambda: dist.all_gather_into_tensor(torch.ones(8).double(), four)),
        ("has 1 items, but needs 2", lambda: dist.all_gather([four], four)),
        ("3 rows cannot be split", lambda: dist.all_to_all_single(torch.ones(3), torch.ones(3))),
        ("4 rows cannot be split", lambda: dist.all_to_all_single(four, torch.ones(4), [5, -1], [2, 2])),
        ("the root is 2", lambda: dist.broadcast(four, group_src=2)),
        ("the tag is -1", lambda: dist.irecv(four, tag=-1)),
    ]
    for pattern, call in refusals:
        with pytest.raises(ValueError, match=pattern):
            call()
    with pytest.raises(dist.DistBackendError, match="cannot allocate"):
        tutti_torch.empty(1 << 50)
    dist.all_reduce(four)
    same(four, torch.full((4,), 2.0))


@job(2)
def test_ranks_in_different_calls(rank: int, size: int) -> None:
    with pytest.raises(dist.DistBackendError, match="ranks differ.*rank 0.*rank 1"):
        dist.all_reduce(torch.ones(4 + rank))


@job(3)
def test_a_timeout_names_the_late_rank(rank: int, size: int) -> None:
    waits: list[Callable[[dist.ProcessGroup], object]] = [
        lambda group: dist.all_reduce(torch.ones(4), group=group),
        lambda group: dist.all_reduce(torch.ones(4), group=group, async_op=True).get_future().wait(),
        lambda group: dist.recv(torch.ones(4), 1, group=group),
    ]
    for wait in waits:
        group = dist.new_group()
        group.set_timeout(timedelta(seconds=0.6))
        if rank != 1:
            with pytest.raises(RuntimeError, match="no progress for.*rank 1"):
                wait(group)
        dist.barrier()
    if rank:
        return await_event("over")
    dist.group.WORLD.set_timeout(timedelta(seconds=0.2))
    with pytest.raises(dist.DistBackendError, match="no progress for 200 ms.*timeout"):
        dist.recv(torch.ones(4))
    announce("over")


@job(2, timeout=3)
def test_the_timeout_of_init_process_group(rank: int, size: int) -> None:
    if rank:
        return await_event("over")
    with pytest.raises(dist.DistBackendError, match="no progress for 3 ?s.*rank 1"):
        dist.barrier()
    announce("over")


@job(2, joins=False)
def test_a_rank_that_never_joins(rank: int, size: int) -> None:
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="rank 1 did not join"):
            join(rank, size, timeout=0.3)


@job(2)
def test_a_wait_with_a_limit_leaves_the_call_running(rank: int, size: int) -> None:
    if rank:
        await_event("gave up")
    work = dist.all_reduce(tensor := torch.ones(4), async_op=True)
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="timed out after 100 ms"):
            work.wait(timedelta(seconds=0.1))
        announce("gave up")
    assert work.wait(timedelta(seconds=30))
    same(tensor, torch.full((4,), 2.0))


@job(3, killed=1)
def test_a_killed_rank_is_named_by_every_kind_of_wait(rank: int, size: int) -> None:
    if rank == 1:
        await_event("0 is ready"), await_event("2 is ready")
        os.kill(os.getpid(), signal.SIGKILL)
    future = dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future()
    works = [dist.irecv(torch.ones(4), 1), dist.irecv(torch.ones(4), tag=1)]
    announce(f"{rank} is ready")
    for wait in dist.barrier, future.wait, *(work.wait for work in works):
        with pytest.raises(RuntimeError, match=r"rank 1 \(.*exited"):
            wait()


@job(4, killed=3)
def test_a_subgroup_names_the_global_rank_and_itself(rank, size):
    group = dist.new_group([2, 3])
    if rank == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    if rank == 2:
        with pytest.raises(dist.DistBackendError, match=rf"on group {group.group_name} .*rank 3 \(.*exited"):
            dist.all_reduce(torch.ones(1), group=group)


@job(2)
def test_a_longer_timeout_of_a_call_wins(rank, size):
    group, long = dist.new_group(timeout=timedelta(seconds=0.2)), timedelta(seconds=30)
    options = dist.AllreduceOptions()
    options.timeout = long
    for call in [
        lambda: (dist.isend if rank else dist.irecv)(torch.ones(1), 1 - rank, group).wait(long),
        lambda: dist.all_reduce(torch.ones(1), group=group, async_op=True).wait(long),
        lambda: group.allreduce([torch.ones(1)], options).wait(),
    ]:
        dist.barrier()
        time.sleep(1.0 * rank)
        assert call()


@job(2)
def test_a_shorter_timeout_of_a_call_wins(rank, size):
    if rank:
        return await_event("over")
    options = dist.BarrierOptions()
    options.timeout = timedelta(seconds=0.2)
    with pytest.raises(dist.DistBackendError, match="no progress for 200 ?ms.*rank 1.*timeout"):
        dist.group.WORLD.barrier(options).wait()
    announce("over")


@job(3)
def test_a_monitored_barrier_names_the_absent(rank, size):
    dist.group.WORLD.monitored_barrier(timedelta(seconds=30))
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="Ranks 1, 2 failed to pass monitoredBarrier in 100 ms"):
            dist.group.WORLD.monitored_barrier(timedelta(seconds=0.1), wait_all_ranks=True)
    dist.barrier()


def interrupted(wait: Callable[[], object], kind: type[BaseException] = KeyboardInterrupt) -> None:
    """The other rank never comes, so nothing but the signal can end the wait before the job's timeout."""
    sent: list[float] = []

    def press() -> None:
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(0.3, press).start()
    with pytest.raises(kind):
        try:
            wait()
        finally:
            time.sleep(0.001)  # Python raises for a failed future first, and for the signal at its next chance
    assert time.monotonic() - sent[0] < 1


@job(2)
def test_ctrl_c_ends_every_kind_of_wait(rank: int, size: int) -> None:
    tensor = torch.ones(4)
    waits: list[Callable[[dist.ProcessGroup], object]] = [
        lambda group: dist.all_reduce(tensor, group=group),
        lambda group: dist.all_reduce(tensor, group=group, async_op=True).wait(),
        lambda group: dist.all_reduce(tensor, group=group, async_op=True).wait(timedelta(seconds=50)),
        lambda group: dist.all_reduce(tensor, group=group, async_op=True).get_future().wait(),
        lambda group: dist.recv(tensor, group=group),
    ]
    for wait in waits:
        group = dist.new_group()
        if rank == 0:
            interrupted(lambda: wait(group))  # noqa: B023
        dist.barrier()
        with pytest.raises(dist.DistBackendError, match="rank 0.*(interrupted|aborted)"):
            # Another collective could meet rank 0's data, and differ, before the news of the abort has come.
            dist.recv(tensor, 0, group) if rank else dist.barrier(group)
    dist.destroy_process_group()
    if rank == 0:
        interrupted(lambda: join(rank, size))


@job(2)
def test_a_handler_decides_whether_the_wait_ends(rank: int, size: int) -> None:
    if rank == 0:
        signal.signal(signal.SIGINT, lambda *_: announce("handled"))
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        await_event("handled")
        time.sleep(0.3)
    future = dist.all_reduce(torch.ones(4), async_op=True).get_future()
    dist.barrier()
    same(future.wait()[0], torch.full((4,), 2.0))
    if rank:
        return await_event("over")

    def leave(*_: object) -> None:
        dist.destroy_process_group()
        sys.exit(3)

    signal.signal(signal.SIGINT, leave)
    interrupted(dist.barrier, SystemExit)
    announce("over")
