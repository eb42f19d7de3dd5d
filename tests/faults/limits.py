"""Shared memory is scarce or denied, or descriptors run out: a fallback with one warning, or the limit is named."""

import os
import resource
import subprocess

import pytest
from job import MIB, PROGRAM, Job, Rank, Status, answers, leave, on, random_calls, succeed, tell

LARGE = f"call allreduce count={MIB} memory=allocated"


def limit_descriptors(rank: Rank, spare: int) -> None:
    used = {int(name) for name in os.listdir(f"/proc/{rank.pid}/fd")}
    free = [number for number in range(len(used) + spare + 1) if number not in used]
    resource.prlimit(rank.pid, resource.RLIMIT_NOFILE, (free[spare], resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


def lift_limit(rank: Rank) -> None:
    resource.prlimit(rank.pid, resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE))


def test_containers_with_a_tiny_dev_shm() -> None:
    """Each rank has its own /dev/shm of one page and its own process ids, and may not reach into other processes."""
    container = ["unshare", "--mount", "--ipc", "--pid", "--fork", "--mount-proc", "sh", "-c"]
    container += ['mount -t tmpfs -o size=4k tiny /dev/shm && exec "$0"']
    if subprocess.run([*container, "true"], check=False, timeout=30).returncode:
        pytest.skip("cannot make namespaces")
    with Job("auto", 3) as job:
        ranks = [job.start(number, [*container, PROGRAM]) for number in range(3)]
        succeed(ranks, "deny process_vm", "init", LARGE, random_calls(1, 20))
        assert ranks[0].do("transport 2").text == "shm" and not any(rank.warnings() for rank in ranks)
        leave(ranks)


def test_shared_memory_is_denied() -> None:
    def hamper(rank: Rank, reason: str) -> None:
        if reason == "not permitted":
            rank.do("deny memfd_create").ok()
        else:
            resource.prlimit(rank.pid, resource.RLIMIT_FSIZE, (65536, 65536))

    for reason in "not permitted", "ulimit -f":
        with Job("auto", 4) as job:
            ranks = job.start_all()
            hamper(ranks[1], reason)
            hamper(ranks[3], reason)
            succeed(ranks, "init", LARGE, random_calls(1, 10))
            assert [answer.text for answer in succeed(ranks, "transport 0")] == ["self", "tcp", "shm", "tcp"]
            warnings = [warning for rank in ranks for warning in rank.warnings()]
            assert len(warnings) == 1 and reason in warnings[0], warnings
            leave(ranks)
        with Job("shm", 2) as job:
            hamper(job.start_all()[1], reason)
            tell(job.ranks, "init")
            for answer in answers(job.ranks):
                answer.has(Status.RESOURCE, reason)


@on("shm")
def test_shared_memory_runs_out_later(transport: str) -> None:
    with Job(transport, 2) as job:
        ranks = job.joined(linked=False)
        resource.prlimit(ranks[1].pid, resource.RLIMIT_FSIZE, (4096, 4096))
        tell(ranks, LARGE)
        for answer in answers(ranks):
            answer.has(Status.RESOURCE, "rank 1.*limit is 4 KiB").within(1)
        leave(ranks)


def run_short_of_descriptors(transport: str, number: int, spare: int, joined: bool) -> bool:
    """True if the job worked. Otherwise every rank has named the limit, or in init at least the rank that met it."""
    with Job(transport, 3) as job:
        ranks = job.joined(linked=False) if joined else job.start_all()
        ranks[number].census()
        limit_descriptors(ranks[number], spare)
        commands = ["init"] * (not joined) + ["call alltoall", "call barrier"]
        tell(ranks, *commands)
        failures = [next((one for one in [rank.answer() for _ in commands] if one.status), None) for rank in ranks]
        for rank, failure in zip(ranks, failures, strict=True):
            words = "ulimit -n" if joined or rank.number == number else f"rank {number} "
            assert not any(failures) or (failure and words in failure.text), f"with {spare} to spare: {failures}"
        lift_limit(ranks[number])
        leave(ranks)
        return not any(failures)


@on("shm", "tcp")
def test_descriptors_run_out_in_init(transport: str) -> None:
    """At each point where it opens one, once rank 0 can listen and so tell the others."""
    enough = next(spare for spare in range(3, 40) if run_short_of_descriptors(transport, 0, spare, joined=False))
    assert enough > 3


def test_descriptors_run_out_in_a_call(transport: str) -> None:
    """A link in shared memory needs none."""
    step = 3 if transport == "verbs" else 1
    enough = next(spare for spare in range(0, 40, step) if run_short_of_descriptors(transport, 1, spare, joined=True))
    assert (enough == 0) == (transport == "shm")
