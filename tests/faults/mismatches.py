"""Ranks differ in a call: within 2 s, every rank has an error that shows both calls and ranks."""

import re

from job import MIB, Job, Status, answers, leave, now, on, tell


def differ(transport: str, usual: str, odd: str, *shown: str, size: int = 3, only_send: bool = False) -> None:
    """Rank 1 makes the odd call. Where some ranks `only_send`, those may learn of it in the next."""
    with Job(transport, size) as job:
        ranks = job.joined()
        moment = now()
        for rank in ranks:
            rank.tell("call " + (odd if rank.number == 1 else usual))
        results = answers(ranks)
        assert only_send or all(answer.status != Status.OK for answer in results), results
        tell(ranks, "call barrier")
        for first, second in zip(results, answers(ranks), strict=True):
            for answer in (second,) if first.status == Status.OK else (first, second):
                answer.has(Status.MISMATCH, r"differ in call #2: ").within(2, moment)
                calls = dict(re.findall(r"rank (\d+) \(.*?\) called (.*?)(?:, but |$)", answer.text))
                assert shown[1] in calls.pop("1") and shown[0] in calls.popitem()[1], answer
        leave(ranks)


def test_counts_differ(transport: str) -> None:
    differ(transport, "allreduce count=1000", "allreduce count=998", "(1000 x float32", "(998 x float32")
    differ(transport, "allreduce count=1000", "allreduce count=0", "(1000 x", "(0 x")
    differ(transport, "allreduce count=2", f"allreduce count={8 * MIB} memory=allocated", "(2 x", "(2097152 x")


@on("shm", "tcp")
def test_counts_differ_in_other_calls(transport: str) -> None:
    large = f"count={MIB} memory=allocated"
    differ(transport, f"allreduce {large}", "allreduce count=2", "(262144 x", "(2 x", size=7)
    differ(
        transport, f"broadcast {large}", "broadcast count=262000 memory=allocated", "262144", "262000", only_send=True
    )
    differ(transport, "broadcast count=0", "broadcast count=1000", "(0 x", "(1000 x", only_send=True)
    differ(
        transport,
        "alltoall count=90000 varied=1",
        "alltoall count=500 varied=1",
        "alltoallv",
        "alltoallv",
        size=2,
        only_send=True,
    )


def test_types_or_ops_differ(transport: str) -> None:
    differ(transport, "allreduce count=1000", "allreduce count=1000 type=int32", "float32", "int32")
    differ(transport, "allreduce count=1000", "allreduce count=1000 op=max", "sum", "max")


def test_calls_differ(transport: str) -> None:
    differ(transport, "allreduce", "barrier", "allreduce(1 x float32, sum)", "barrier")


def test_roots_differ(transport: str) -> None:
    """Both only send; and then both only receive, so that no header ever travels."""
    differ(transport, "broadcast root=0", "broadcast root=1", "root 0", "root 1", size=2, only_send=True)
    differ(transport, "broadcast root=1", "broadcast root=0", "root 1", "root 0", size=2)


@on("shm", "tcp")
def test_message_sizes_differ(transport: str) -> None:
    with Job(transport, 2) as job:
        sender, receiver = job.joined()
        sender.tell("send 1 1000")
        receiver.do("recv 0 998").has(Status.MISMATCH, r"tag 0: rank 0 .*1000 x int8.* rank 1 .*998 x int8").within(2)
        sender.answer()
        sender.do("call barrier").has(Status.MISMATCH).within(2)
        leave(job.ranks)
