"""Tutti is a good guest in its process."""

import os
import time

from deaths import mourn
from job import MIB, Job, answers, leave, on, random_calls, succeed, tell


def test_a_waiting_rank_sleeps(transport: str) -> None:
    """For a rank that is late, and for one that is stopped, with and without a link to it."""
    with Job(transport, 3) as late, Job(transport, 2) as stopped, Job(transport, 2) as unlinked:
        jobs = [late, stopped, unlinked]
        for job in jobs:
            job.joined(linked=job is not unlinked)
        for job in stopped, unlinked:
            job.ranks[0].stop()
        for job in jobs:
            tell(job.ranks[1:], f"call allreduce count={MIB // 4}")
        time.sleep(5)
        for job in jobs:
            job.ranks[0].resume()
            job.ranks[0].do(f"call allreduce count={MIB // 4}").ok()
            for answer in answers(job.ranks[1:]):
                share = answer.ok().cpu / (answer.ended - answer.began)
                print(f"used {share:.2%} of a core")
                assert share < 0.05, answer


def test_ranks_leave_at_different_times(transport: str) -> None:
    """A root that has sent may be gone before the others even call, or before they have seen their link to it."""
    for count, root in (2, 0), (2, 2), (25000, 0):
        with Job(transport, 3, ALGORITHM="broadcast:knomial", RADIX=3) as job:
            ranks = job.joined(linked=False)
            call = f"call broadcast count={count} root={root} memory=plain"
            ranks[root].tell(call, "destroy")
            ranks[root].has_spoken(1)
            time.sleep(0.7)
            succeed(job.but(ranks[root]), call)
            ranks[root].answer().ok()
            ranks[root].answer().ok()
            leave(ranks)


@on("shm", "tcp")
def test_short_jobs_end_cleanly(transport: str) -> None:
    with Job(transport, 4) as job:
        succeed(job.start_all(), *["init", "call broadcast", "destroy", "init", "call reduce root=3", "destroy"] * 25)
        leave(job.ranks)


def test_signals_do_no_harm(transport: str) -> None:
    with Job(transport, 3) as job:
        ranks = job.start_all()
        succeed(ranks, "signals")
        handlers = ranks[0].census()["handlers"]
        succeed(ranks, "init", random_calls(5, 15))  # shrinking would fail a call that a slower rank is still in
        succeed(ranks, "shrink", f"call allreduce count={MIB} memory=allocated")
        assert ranks[0].census()["handlers"] == handlers and int(ranks[0].do("signals").text) > 10
        leave(ranks)


def test_children_disturb_nothing(transport: str) -> None:
    """They hold none of the job's sockets, and so cannot hide their parent's death."""
    with Job(transport, 2) as job:
        other, parent = job.joined()
        for command in "fork", "spawn":
            child = parent.do(command).ok().text
            succeed(job.ranks, f"call allreduce count={MIB} memory=allocated")
        assert len(os.listdir(f"/proc/{child}/fd")) <= 4, "descriptors have passed through exec"
        other.tell("call barrier")
        mourn([other], parent, parent.kill())


@on("shm", "tcp")
def test_a_closed_stderr_is_not_reused(transport: str) -> None:
    with Job(transport, 2, LOG="debug") as job:
        succeed(job.start_all(), "close-stderr", "init", random_calls(6, 5))
        assert not any(os.path.lexists(f"/proc/{rank.pid}/fd/2") for rank in job.ranks)
        leave(job.ranks)


def check_growth(job: Job, warm_up: list[str], work: list[str], most_bytes: int) -> None:
    before = succeed(job.ranks, *warm_up) and [rank.census() for rank in job.ranks]
    succeed(job.ranks, *work)
    for rank, then in zip(job.ranks, before, strict=True):
        growth = {name: value - then[name] for name, value in rank.census().items()}
        print(growth)
        assert growth["descriptors"] <= 0 and growth["threads"] == 0 and growth["heap"] < most_bytes, growth


@on("shm", "tcp")
def test_communicators_leak_nothing(transport: str) -> None:
    with Job(transport, 3) as job:
        job.joined()
        check_growth(job, ["churn 300"], ["churn 2000"], 100000)
        check_growth(job, ["churn-aborted 100"], ["churn-aborted 500"], 1000000)
        leave(job.ranks)


def test_inits_leak_nothing(transport: str) -> None:
    with Job(transport, 2) as job:
        job.start_all()
        life = ["init", "call allreduce count=20000 memory=allocated", "destroy"]
        check_growth(job, life * 3, life * (3 if transport == "verbs" else 100), 20000)
        leave(job.ranks)
