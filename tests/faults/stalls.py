"""A rank is stopped, or never makes the call: one warning and then an error name it. A pause does no harm."""

import time
from collections.abc import Sequence

import pytest
from job import (
    FOREVER,
    LULL,
    MIB,
    Job,
    Rank,
    Status,
    answers,
    leave,
    on,
    random_calls,
    ranks_named,
    succeed,
    tell,
)

# Long enough for a busy machine's live ranks to answer an inquiry.
DEADLINE = 2 + LULL
WARNING = f"{DEADLINE - 1}s"


def time_out(waiting: Sequence[Rank], culprit: Rank, pattern: str, moment: float = 0) -> None:
    for answer in answers(waiting):
        answer.blames(culprit.number, Status.TIMEOUT, pattern).within(DEADLINE + 2, moment)
        assert answer.ended - answer.began > DEADLINE - 0.5, f"too early: {answer}"
    warnings = [warning for rank in waiting for warning in rank.warnings()]
    assert [ranks_named(warning) for warning in warnings] == [{culprit.number}], warnings


def test_stopped_in_a_large_call(transport: str) -> None:
    """When it resumes, it can neither write to the others' buffers nor succeed with what they have become."""
    with Job(transport, 4, STALL_WARNING=WARNING) as job:
        victim = job.joined()[2]
        succeed(job.ranks, f"timeout {DEADLINE * 1000:.0f}")
        tell(job.ranks, f"call allreduce count={MIB} memory=allocated times={FOREVER}")
        time.sleep(0.3)
        time_out(job.but(victim), victim, "not responding", victim.stop())
        victim.resume()
        answer = victim.answer().within(DEADLINE + 2)
        assert answer.status in (Status.TIMEOUT, Status.PEER), answer
        leave(job.ranks)


def test_stopped_before_any_call(transport: str) -> None:
    with Job(transport, 5, STALL_WARNING=WARNING, ALGORITHM="allreduce:ring") as job:
        victim = job.joined(linked=False)[0]
        succeed(job.ranks, f"timeout {DEADLINE * 1000:.0f}")
        victim.stop()
        tell(job.but(victim), "call allreduce count=1000")
        time_out(job.but(victim), victim, "not responding")
        leave(job.but(victim))


def test_never_makes_the_call(transport: str) -> None:
    with Job(transport, 5, STALL_WARNING=WARNING, ALGORITHM="allreduce:ring") as job:
        absent = job.joined()[3]
        succeed(job.ranks, "call broadcast count=7 root=1", f"timeout {DEADLINE * 1000:.0f}")
        for rank in job.but(absent):
            rank.tell("call allreduce count=1000 form=" + ("polled" if rank.number == 1 else "blocking"))
        time_out(job.but(absent), absent, r"last call was #2, broadcast\(7 x float32, root 1\)")
        absent.do("call allreduce count=1000").blames(3, Status.TIMEOUT).within(1)
        leave(job.ranks)


def test_a_pause_does_no_harm(transport: str) -> None:
    """It is longer than the keepalive time, which only a silent host exceeds."""
    with Job(transport, 3, KEEPALIVE="2s") as job:
        for rank in job.joined():
            rank.tell(random_calls(1, 20))
        job.ranks[1].stop()
        time.sleep(3.5)
        job.ranks[1].resume()
        for answer in answers(job.ranks):
            answer.ok()
        succeed(job.ranks, "call allreduce")
        assert not any(rank.warnings() for rank in job.ranks)
        leave(job.ranks)


@on("shm")
@pytest.mark.parametrize(
    "wait", ["call allreduce", "call allreduce form=polled", "shrink"], ids=["wait", "test", "shrink"]
)
def test_the_whole_job_is_suspended(transport: str, wait: str) -> None:
    """As by a batch system, and for longer than the deadline."""
    with Job(transport, 2) as job:
        waiting, late = job.joined()
        succeed(job.ranks, f"timeout {DEADLINE * 1000:.0f}")
        waiting.tell(wait)
        time.sleep(1.2)
        waiting.stop()
        late.stop()
        time.sleep(DEADLINE)
        waiting.resume()
        time.sleep(0.1)
        late.resume()
        late.do(wait).ok()
        waiting.answer().ok()
        leave(job.ranks)
